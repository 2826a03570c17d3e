# Everything under `spec` is config/alerts.yml. Edit that file; docs/deploy.md has the command that copies it here.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: recallmon
  labels:
    app.kubernetes.io/name: recallmon
spec:
  # docs/runbook.md says what to do about each alert; alerts.test.yml has cases for each.
  #
  # An undefined value is NaN, for which `<` and `>` are false, so it never fires.
  # Names are untrusted input. They enter texts and queries only through %q, which quotes them.
  # Each alert links to its section of the runbook in `runbook_url`, and to the daemon's page in `page_url`.
  # The replicas of a cluster share one `instance`. Each replica's own series also have a `member` label.
  groups:
    - name: recallmon-model
      rules:
        # The address of each daemon's page: its `external_url`, or else the address that is scraped. The last operand is for
        # an alert without an `instance`.
        - record: instance:recallmon_page_url:info
          expr: |
            topk by (instance) (1, max by (instance, url) (
              2 * recallmon_external_url_info or last_over_time(recallmon_external_url_info[1d])
            ))
            or on (instance) label_replace(group by (instance) (up{job="recallmon"}), "url", "http://$1", "instance", "(.*)")
            or on (instance) label_replace(vector(1), "url", "http://127.0.0.1:10172", "", "")

        # The daemon serves the runbook. To link to a copy that outlasts it, replace "$1/runbook" by that copy's URL.
        - record: instance:recallmon_runbook_url:info
          expr: label_replace(instance:recallmon_page_url:info, "url", "$1/runbook", "url", "(.*)")

        # A target whose models are not scraped, as in a restart or a failover. A gauge that disappears would look like a
        # recovery, so the rules below then keep their last result. The HTTP event counter exists exactly when the models do.
        - record: instance:recallmon_models_unscraped:info
          expr: |
            group by (job, instance) (last_over_time(up[10m]))
            unless on (job, instance) recallmon_events_accepted_total{source="http"}

        - record: segment:recallmon_collapsed_with_model:info
          expr: |
            recallmon_segment_recall_collapsed == 1
            and on (job, instance, model, class) recallmon_recall_collapsed == 1

        # The segments that keep an incident open by themselves. One that collapsed with its model does so only from a day
        # after the model's recovery, since with fewer cases its own recovery takes longer to detect.
        - record: segment:recallmon_collapsed_alone:info
          expr: |
            (recallmon_segment_recall_collapsed == 1 unless last_over_time(segment:recallmon_collapsed_with_model:info[1d]))
            or (recallmon_segment_recall_collapsed == 1 and last_over_time(segment:recallmon_collapsed_alone:info[1d]))

        # The worst segment has the highest product of its cases and its squared drop in recall. One that is no worse
        # than the whole model, such as the only live version, is not named.
        - record: segment:recallmon_worst_collapse:info
          expr: |
            topk by (job, instance, model, class) (1,
              (
                recallmon_segment_support_since_onset
                * (recallmon_segment_recall_baseline_ratio - recallmon_segment_recall_since_onset_ratio) ^ 2 >= 0
                or 0 * recallmon_segment_recall_collapsed
              ) unless (
                recallmon_segment_recall_since_onset_ratio
                > on (job, instance, model, class) group_left ()
                max by (job, instance, model, class) (recallmon_recall_since_onset_ratio) - 0.05
              )
            )
            or (segment:recallmon_worst_collapse:info and on (job, instance) instance:recallmon_models_unscraped:info)

        # One incident: a class has collapsed in the whole model, or in any number of segments and versions. One that a
        # backfill has opened waits for the rest of the backfill, which may show that it is long over.
        - record: model_class:recallmon_incident:info
          expr: |
            (recallmon_recall_collapsed == 1 or group without (dimension, segment) (segment:recallmon_collapsed_alone:info))
            unless recallmon_collapse_backfilled == 1

        # When the incident's alert began to fire. It is carried from one evaluation to the next.
        - record: model_class:recallmon_incident_start:timestamp_seconds
          expr: |
            model_class:recallmon_incident_start:timestamp_seconds
            and on (job, instance, model, class) ALERTS{alertname="RecallmonRecallCollapsed"}
            or 0 * model_class:recallmon_incident:info + time()

        # An incident that was confined to segments when it was over a day old. The second operand keeps the result while the
        # whole model has collapsed, or is not scraped.
        - record: model_class:recallmon_old_segment_incident:info
          expr: |
            group without () (time() - model_class:recallmon_incident_start:timestamp_seconds > 86400)
            and recallmon_recall_collapsed == 0
            or (
              model_class:recallmon_old_segment_incident:info and model_class:recallmon_incident_start:timestamp_seconds
              unless recallmon_recall_collapsed == 0
            )

        # Alertmanager notifies only of a new label set, so a collapse of the whole model during such an incident gets one.
        - record: model_class:recallmon_incident_with_escalation:info
          expr: |
            model_class:recallmon_incident:info
            or label_replace(
              model_class:recallmon_incident:info
              and recallmon_recall_collapsed == 1 and model_class:recallmon_old_segment_incident:info,
              "escalation", "whole_model", "", ""
            )

        # The majority class opens a ticket, unless it has a `min_recall`. A scrape can be stored between two rules of one
        # evaluation, so the last operand tests again whether the models are scraped.
        - alert: RecallmonRecallCollapsed
          expr: |
            label_replace(
              model_class:recallmon_incident_with_escalation:info
              unless ignoring (escalation) last_over_time(recallmon_class_pages[10m]) == 0,
              "severity", "critical", "", ""
            ) or label_replace(
              model_class:recallmon_incident_with_escalation:info
              and ignoring (escalation) last_over_time(recallmon_class_pages[10m]) == 0,
              "severity", "warning", "", ""
            ) or (
              max without (alertname, alertstate) (ALERTS{alertname="RecallmonRecallCollapsed"})
              and on (job, instance) (
                instance:recallmon_models_unscraped:info
                or last_over_time(up[10m]) unless on (job, instance) recallmon_events_accepted_total{source="http"}
              )
            )
          annotations:
            summary: >-
              Recall of {{ printf "%q in model %q" $labels.class $labels.model }} has collapsed
              {{- if $labels.escalation }}, now in the whole model{{ end }}
            description: >-
              {{ define "figures" }}
              {{- $last := print .arg1 "[1d])" }} fell
              {{- range query (print "last_over_time(" .arg0 "recall_baseline_ratio" $last " >= 0") }}
              from {{ printf "%.2f" .Value }}{{ end }}
              {{- range query (print "last_over_time(" .arg0 "recall_since_onset_ratio" $last " >= 0") }}
              to {{ printf "%.2f" .Value }}{{ end }}
              {{- range query (print "last_over_time(" .arg0 "support_since_onset" $last " >= 0") }}
              on {{ printf "%.0f" .Value }} cases{{ end }}
              {{- range query (print "floor(last_over_time(" .arg0 "collapse_onset_timestamp_seconds" $last ") > 0") }}
              since {{ humanizeTimestamp .Value }}{{ end }}.
              {{- end }}
              {{- $class := printf "job=%q,instance=%q,model=%q,class=%q"
              $labels.job $labels.instance $labels.model $labels.class -}}
              Recall of {{ printf "%q" $labels.class }}
              {{- if query (printf "last_over_time(recallmon_recall_collapsed{%s}[1d]) == 1" $class) }}
              {{- template "figures" (args "recallmon_" (printf "{%s}" $class)) }}
              {{- else }} has collapsed in a part of the traffic.{{ end }}
              {{- range query (printf "segment:recallmon_worst_collapse:info{%s}" $class) }}
              The worst segment is where {{ printf "%q is %q" .Labels.dimension .Labels.segment }}: recall there
              {{- template "figures"
              (args "recallmon_segment_" (printf "{%s,dimension=%q,segment=%q}" $class .Labels.dimension .Labels.segment)) }}
              {{- end }}
              {{- range query (printf "count(recallmon_segment_recall_collapsed{%s}) > 1" $class) }}
              In all, {{ .Value }} segments have collapsed.{{ end }}
              {{- range query (printf "recallmon_root_cause_info{%s}" $class) }}
              The root cause is {{ printf "%q" .Labels.slice }}
              {{- range query (printf "recallmon_slice_extra_false_negatives_ratio{%s}" $class) }}, with
              {{ humanizePercentage .Value }} of the extra false negatives{{ end }}.{{ end }}
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmonrecallcollapsed
            page_url: >-
              {{ range printf "instance:recallmon_page_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}/#model={{ urlquery $labels.model }}
              {{- $class := printf "{job=%q,instance=%q,model=%q,class=%q}" $labels.job $labels.instance $labels.model $labels.class }}
              {{- range query (print "min(last_over_time(recallmon_collapse_onset_timestamp_seconds" $class
              "[1d]) > 0) or min(recallmon_segment_collapse_onset_timestamp_seconds" $class ")") -}}
              &from={{ (toTime .Value).Format "2006-01-02T15:04:05Z" }}{{ end }}

        # The floors, for each model and class: edit the two numbers. Multiplying by 0 keeps only the labels.
        - record: model_class:recallmon_recall_floor:ratio
          expr: recallmon_min_recall_ratio or (0 * recallmon_recall_collapsed + 0.5)
        - record: model_class:recallmon_precision_floor:ratio
          expr: 0 * recallmon_recall_collapsed + 0.1

        # The longest window whose labels have settled. A model whose windows are all provisional has none.
        - record: model_window:recallmon_settled_window:info
          expr: recallmon_lead_window_info and recallmon_window_provisional == 0

        - alert: RecallmonRecallUnderFloor
          expr: |
            recallmon_recall_ratio < ignoring (window) group_left () model_class:recallmon_recall_floor:ratio
            and recallmon_support >= 50
            and ignoring (class) model_window:recallmon_settled_window:info
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: 'Recall of {{ printf "%q in model %q" $labels.class $labels.model }} is under its floor'
            description: >-
              {{ $class := printf "job=%q,instance=%q,model=%q,class=%q"
              $labels.job $labels.instance $labels.model $labels.class -}}
              Recall of {{ printf "%q is %.2f in the window %q" $labels.class $value $labels.window }}
              {{- range query (printf "recallmon_support{%s,window=%q}" $class $labels.window) }},
              on {{ printf "%.0f" .Value }} cases{{ end }}.
              {{- range query (printf "model_class:recallmon_recall_floor:ratio{%s}" $class) }}
              The floor is {{ printf "%.2f" .Value }}.{{ end }}
              {{- range query (printf "recallmon_recall_baseline_ratio{%s} >= 0" $class) }}
              The baseline is {{ printf "%.2f" .Value }}.{{ end }}
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmonrecallunderfloor
            page_url: &page_url >-
              {{ range printf "instance:recallmon_page_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}/{{ with $labels.model }}#model={{ urlquery . }}{{ end }}

        # If the class's support is 0, any model's precision is 0.
        - alert: RecallmonPrecisionUnderFloor
          expr: |
            recallmon_precision_ratio < ignoring (window) group_left () model_class:recallmon_precision_floor:ratio
            and sum without (actual, predicted) (
              label_replace(recallmon_confusion, "class", "$1", "predicted", "(?s)(.*)")
            ) >= 50
            and recallmon_support > 0
            and ignoring (class) model_window:recallmon_settled_window:info
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: 'Precision of {{ printf "%q in model %q" $labels.class $labels.model }} is under its floor'
            description: >-
              {{ $model := printf "job=%q,instance=%q,model=%q" $labels.job $labels.instance $labels.model -}}
              Precision of {{ printf "%q is %.2f in the window %q" $labels.class $value $labels.window }}
              {{- range query
              (printf "sum(recallmon_confusion{%s,window=%q,predicted=%q})" $model $labels.window $labels.class) }},
              on {{ printf "%.0f" .Value }} predictions{{ end }}.
              {{- range query (printf "model_class:recallmon_precision_floor:ratio{%s,class=%q}" $model $labels.class) }}
              The floor is {{ printf "%.2f" .Value }}.{{ end }}
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmonprecisionunderfloor
            page_url: *page_url

    # These need no labels, so they can fire days before a collapse is detected.
    - name: recallmon-early-warnings
      rules:
        # A segment warns only while the whole model does not.
        - alert: RecallmonPredictedRateShifted
          expr: |
            recallmon_predicted_rate_warning == 1
            or on (job, instance, model, class) recallmon_segment_predicted_rate_warning == 1
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: >-
              Model {{ printf "%q predicts %q" $labels.model $labels.class }} at an unusual rate
              {{- with $labels.dimension }} where {{ printf "%q is %q" . $labels.segment }}{{ end }}
            description: >-
              {{ $prefix := "recallmon_" }}{{ if $labels.dimension }}{{ $prefix = "recallmon_segment_" }}{{ end }}
              {{- $series := printf "{job=%q,instance=%q,model=%q,class=%q,dimension=%q,segment=%q} >= 0"
              $labels.job $labels.instance $labels.model $labels.class $labels.dimension $labels.segment -}}
              The share of predictions that say {{ printf "%q" $labels.class }} has moved
              {{- range query (print $prefix "predicted_rate_baseline_ratio" $series) }}
              from {{ humanizePercentage .Value }}{{ end }}
              {{- range query (print $prefix "predicted_rate_ratio" $series) }}
              to {{ humanizePercentage .Value }}{{ end }}.
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmonpredictedrateshifted
            page_url: *page_url

        # The slice is not a label of the alert, since a numeric bound can move a little between two searches.
        - alert: RecallmonSliceRecallDropped
          expr: group without (slice) (last_over_time(recallmon_slice_recall_dropped[15m]))
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: 'Recall of {{ printf "%q in model %q" $labels.class $labels.model }} has dropped in a small slice'
            description: >-
              {{ $class := printf "{job=%q,instance=%q,model=%q,class=%q}" $labels.job $labels.instance $labels.model $labels.class -}}
              Recall has fallen
              {{- range query (print "recallmon_slice_recall_baseline_ratio" $class " >= 0") }}
              from {{ printf "%.2f" .Value }}{{ end }}
              {{- range query (print "recallmon_slice_recall_ratio" $class " >= 0") }}
              to {{ printf "%.2f" .Value }}{{ end }}
              {{- range query (print "recallmon_slice_support" $class) }}
              on {{ printf "%.0f cases where %q" .Value .Labels.slice }}{{ end }}.
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmonslicerecalldropped
            page_url: *page_url

        - alert: RecallmonPredictionsStopped
          expr: (time() - recallmon_last_prediction_timestamp_seconds) and recallmon_predictions_stopped == 1
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: 'Model {{ printf "%q" $labels.model }} has stopped sending predictions'
            description: Its last prediction was {{ humanizeDuration $value }} ago.
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmonpredictionsstopped
            page_url: *page_url

    # Without reliable ground truth, no collapse can be detected.
    - name: recallmon-labels
      rules:
        # 26 hours lets a nightly job run late. The second operand matches a model with no outcome yet: only NaN != NaN.
        - alert: RecallmonNoOutcomes
          expr: |
            time() - recallmon_last_outcome_timestamp_seconds > 26 * 3600
            or (
              time() - recallmon_last_prediction_timestamp_seconds offset 26h > 0
              and recallmon_last_outcome_timestamp_seconds != recallmon_last_outcome_timestamp_seconds
            )
            or ((time() - recallmon_source_last_outcome_timestamp_seconds) and recallmon_source_stalled == 1)
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: >-
              {{ with $labels.source }}Source {{ printf "%q" . }} has stalled
              {{- else }}Model {{ printf "%q" $labels.model }} gets no outcomes{{ end }}
            description: >-
              {{ if not $labels.source }}None has come for at least {{ humanizeDuration $value }}, so a collapse would go
              unseen.
              {{- else if lt 0.0 $value }}Its last outcome came {{ humanizeDuration $value }} ago.
              {{- else }}It has never sent an outcome.{{ end }}
              {{- range query (printf "recallmon_source_expected_gap_seconds{job=%q,instance=%q,source=%q} > 0"
              $labels.job $labels.instance $labels.source) }}
              One is expected at least every {{ humanizeDuration .Value }}.{{ end }}
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmonnooutcomes
            page_url: *page_url

        # The next two ratios are cumulative, so these rules also require a recent increase.
        - alert: RecallmonOutcomesTooLate
          expr: |
            recallmon_outcomes_late_ratio > 0.01
            and sum without (class) (increase(recallmon_outcomes_late_total[26h])) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: 'Outcomes of model {{ printf "%q" $labels.model }} come after its horizon'
            description: >-
              {{ humanizePercentage $value }} of its outcomes come too late to count, which can inflate recall.
              {{- range query (printf "recallmon_suggested_horizon_seconds{job=%q,instance=%q,model=%q} > 0"
              $labels.job $labels.instance $labels.model) }}
              The delays seen suggest a horizon of {{ humanizeDuration .Value }}.{{ end }}
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmonoutcomestoolate
            page_url: *page_url

        - alert: RecallmonOutcomesUnmatched
          expr: |
            recallmon_outcomes_unmatched_ratio > 0.05
            and sum without (class) (
              delta(recallmon_outcomes_waiting[26h]) + delta(recallmon_outcomes_unmatched_total[26h])
            ) >= 1
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: 'Outcomes of model {{ printf "%q" $labels.model }} match no prediction'
            description: '{{ humanizePercentage $value }} of its outcomes have an id that no prediction has.'
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmonoutcomesunmatched
            page_url: *page_url

        - alert: RecallmonNothingJoins
          expr: sum without (class) (recallmon_outcomes_waiting) and recallmon_nothing_joins == 1
          for: 15m
          labels:
            severity: critical
          annotations:
            summary: 'Predictions and outcomes of model {{ printf "%q" $labels.model }} do not join'
            description: >-
              Both arrive, but their ids do not match: {{ printf "%.0f" $value }} outcomes wait for a prediction.
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmonnothingjoins
            page_url: *page_url

        # The floors read the daemon's ratios, which are NaN while they would be biased. This says why.
        - alert: RecallmonMeasuresUndefined
          expr: |
            max without (window, reason) (
              recallmon_undefined_info{reason="selective_labels", cause!="selected_by_champion"}
              and ignoring (reason, cause) recallmon_lead_window_info
              or recallmon_undefined_info{reason=~"reused_ids|ambiguous_scores"}
            )
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: 'Measures of model {{ printf "%q" $labels.model }} are undefined'
            description: >-
              {{ if eq $labels.cause "reused_ids" }}Its ids are reused. Set join = "as_of", or map a unique id in fields.
              {{- else if eq $labels.cause "ambiguous_scores" }}Its scores contradict an unmapped label. Set score_type to
              "confidence" or "positive_class".
              {{- else if eq $labels.cause "positives_only" }}Predicted negatives get a label only when they are positive.
              If no label means negative, set default_outcome and horizon.
              {{- else if eq $labels.cause "unlabelled_class" }}A predicted class has no label. Label a random sample
              of it, and set label_policy to "sampled".
              {{- else }}Label coverage differs between predicted classes. Set label_policy to "sampled" or
              "complete".{{ end }}
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmonmeasuresundefined
            page_url: *page_url

        # The 1h range keeps the alert firing after one nightly batch with invalid records.
        - alert: RecallmonEventsRejected
          expr: increase(recallmon_events_rejected_total[1h]) > 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: 'Records from source {{ printf "%q" $labels.source }} are rejected'
            description: About {{ printf "%.0f" $value }} were rejected as {{ $labels.reason }} in the last hour.
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmoneventsrejected
            page_url: *page_url

        # A source's first request may already report drops, and `increase` does not see the first sample of a series.
        - alert: RecallmonEventsDropped
          expr: |
            increase(recallmon_events_dropped_total[1h]) > 0
            or (
              recallmon_events_dropped_total > 0
              unless last_over_time(recallmon_events_dropped_total[1d] offset 1h)
            )
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: 'Clients of source {{ printf "%q" $labels.source }} have dropped events'
            description: About {{ printf "%.0f" $value }} were reported as lost in the last hour, so the metrics may be biased.
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmoneventsdropped
            page_url: *page_url

        # A model server's logger never retries, so its events are lost while its token is wrong.
        - alert: RecallmonWritesUnauthorized
          expr: sum without (member) (increase(recallmon_http_writes_refused_total{code=~"401|403"}[1h])) > 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: recallmon refuses events from a sender that is not authorized
            description: >-
              About {{ printf "%.0f" $value }} requests to /v1/events got {{ $labels.code }} in the last hour. Their events are
              lost unless they are sent again.
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmonwritesunauthorized
            page_url: *page_url

        - alert: RecallmonPullFailing
          expr: recallmon_pull_failing == 1
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: 'Source {{ printf "%q" $labels.source }} cannot be read'
            description: Every run of its `path` or `command` has failed for 10 minutes.
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmonpullfailing
            page_url: *page_url

    - name: recallmon-daemon
      rules:
        - alert: RecallmonDown
          expr: |
            max without (member) (up{job="recallmon"}) == 0 or absent(up{job="recallmon"})
            or label_replace(sum without (member) (recallmon_cluster_exporting) != 1, "cause", "exporter_count", "", "")
          for: 3m
          labels:
            severity: critical
          annotations:
            summary: The metrics of recallmon cannot be scraped
            description: >-
              {{ if $labels.cause }}{{ $value }} replicas of {{ $labels.instance }} export them in place of one
              {{- else if $labels.instance }}Scrapes of {{ $labels.instance }} fail
              {{- else }}Prometheus has no target in this job{{ end }},
              so a collapse would go unseen.
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmondown
            page_url: *page_url

        - alert: RecallmonStorageNotWritable
          expr: recallmon_storage_writable == 0
          for: 1m
          labels:
            severity: critical
          annotations:
            summary: recallmon cannot write its journal
            description: '{{ or $labels.member $labels.instance }} takes no events until it can.'
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmonstoragenotwritable
            page_url: *page_url

        - alert: RecallmonReloadFailed
          expr: recallmon_config_last_reload_successful == 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: recallmon could not reload its config
            description: >-
              {{ or $labels.member $labels.instance }} runs on the old one, and may not start again with the new one.
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmonreloadfailed
            page_url: *page_url

        - alert: RecallmonWebhookFailing
          expr: recallmon_webhook_failing == 1
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: recallmon cannot deliver its notifications
            description: '{{ or $labels.member $labels.instance }} keeps them, and tries again every minute.'
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmonwebhookfailing
            page_url: *page_url

        # A shrinking backlog needs no action.
        - alert: RecallmonOverloaded
          expr: |
            rate(recallmon_http_requests_refused_total{code=~"429|503"}[5m]) > 0
            or sum without (partition) (recallmon_kafka_lag_records >= 0) > 10000
            >= sum without (partition) (recallmon_kafka_lag_records offset 10m >= 0)
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: recallmon cannot keep up with its input
            description: >-
              {{ with $labels.topic }}{{ printf "%.0f records of topic %q" $value . }} are unread, so its metrics are out of
              date.
              {{- else }}{{ or $labels.member $labels.instance }} answers {{ $labels.code }} to {{ printf "%.2f" $value }}
              requests a second. Their events are lost unless the senders try again.{{ end }}
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmonoverloaded
            page_url: *page_url

        - alert: RecallmonKafkaUnreachable
          expr: recallmon_kafka_connected == 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: recallmon cannot reach Kafka
            description: >-
              No broker answers {{ or $labels.member $labels.instance }}. It will catch up on what the topics still hold.
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmonkafkaunreachable
            page_url: *page_url

        # A stall fires after 12 minutes, so a transaction that commits every 10 does not.
        - alert: RecallmonKafkaPartitionUnavailable
          expr: |
            (recallmon_kafka_stalled_seconds >= 120 or recallmon_kafka_missing_topics > 0)
            and ignoring (topic) recallmon_kafka_connected == 1
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: A part of the Kafka input of recallmon cannot be read
            description: >-
              {{ with $labels.topic }}Reading {{ printf "%q" . }} has been stalled for {{ humanizeDuration $value }}, so
              defaults and expiry are suspended. /v1/status has the cause.
              {{- else }}The brokers lack {{ $value }} of the topics in the config of {{ $labels.instance }}.{{ end }}
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmonkafkapartitionunavailable
            page_url: *page_url

        # These are found when the daemon starts, so a counter may be above 0 at its first scrape. A cluster's gap is often
        # found after days with no scrape, which `increase` would miss.
        - alert: RecallmonKafkaRecordsLost
          expr: |
            label_replace(sum without (partition) (
              increase(recallmon_kafka_skipped_offsets_total[1h]) > 0
              or (
                recallmon_kafka_skipped_offsets_total > 0
                unless ignoring (member) recallmon_kafka_skipped_offsets_total offset 1h
              )
            ), "cause", "retention", "", "")
            or label_replace(count without (partition) (
              increase(recallmon_kafka_restarts_total[1h]) > 0
              or (recallmon_kafka_restarts_total > 0 unless ignoring (member) recallmon_kafka_restarts_total offset 1h)
            ), "cause", "topic_replaced", "", "")
            or label_replace(max without (member) (recallmon_cluster_gaps_total) > (
              max without (member) (last_over_time(recallmon_cluster_gaps_total[1w] offset 1h))
              or 0 * max without (member) (recallmon_cluster_gaps_total)
            ), "cause", "internal_topic", "", "")
          labels:
            severity: warning
          annotations:
            summary: Kafka deleted records that recallmon may have needed
            description: >-
              {{ if eq $labels.cause "retention" }}Retention removed about {{ printf "%.0f offsets of %q" $value $labels.topic }}
              before they were read.
              {{- else if eq $labels.cause "topic_replaced" }}Topic {{ printf "%q" $labels.topic }} was replaced, and
              {{ $value }} of its partitions are read again from the start.
              {{- else }}The metrics of {{ $labels.instance }} permanently lack some cases.{{ end }}
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmonkafkarecordslost
            page_url: *page_url

    - name: recallmon-cluster
      rules:
        - alert: RecallmonClusterDegraded
          expr: |
            min without (member) (recallmon_cluster_complete) == 0
            or (up{job="recallmon"} == 0 and ignoring (member) up{job="recallmon"} == 1)
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: A recallmon cluster is degraded
            description: >-
              {{ with $labels.member }}Scrapes of {{ . }} fail. Other replicas of {{ $labels.instance }} answer.
              {{- else }}A partition of {{ $labels.instance }} has no owner or is behind, so its cases are missing.{{ end }}
            runbook_url: >-
              {{ range printf "instance:recallmon_runbook_url:info{instance=%q}" $labels.instance | query }}{{ .Labels.url }}
              {{- end }}#recallmonclusterdegraded
            page_url: *page_url
