# promtool test rules alerts.test.yml
#
# `exp_alerts` is complete: the series of other models and windows in a case are there to stay silent.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a collapse fires at once, outlasts a daemon that is down, and ends with the recovery
    interval: 1m
    input_series:
      - { series: 'up', values: 1x9 0x19 1x10 }
      - { series: 'recallmon_events_accepted_total{source="http"}', values: 1x9 stale _x19 1x10 }
      - { series: 'recallmon_recall_collapsed{model="m",class="fraud"}', values: 0x4 1x4 stale _x19 1x4 0x5 }
      - { series: 'recallmon_recall_collapsed{model="m",class="legit"}', values: 0x9 stale _x19 0x10 }
      - { series: 'recallmon_recall_baseline_ratio{model="m",class="fraud"}', values: 0.91x9 stale _x19 0.91x10 }
      - series: 'recallmon_recall_since_onset_ratio{model="m",class="fraud"}'
        values: NaN+0x4 0.36x4 stale _x19 0.36x4 NaN+0x5
      - { series: 'recallmon_support_since_onset{model="m",class="fraud"}', values: NaN+0x4 42x4 stale _x19 42x4 NaN+0x5 }
      - series: 'recallmon_collapse_onset_timestamp_seconds{model="m",class="fraud"}'
        values: NaN+0x4 120.5x4 stale _x19 120.5x4 NaN+0x5
    alert_rule_test:
      - { eval_time: 4m, alertname: RecallmonRecallCollapsed, exp_alerts: [] }
      - eval_time: 5m
        alertname: RecallmonRecallCollapsed
        exp_alerts: &collapse
          - exp_labels: { severity: critical, model: m, class: fraud }
            exp_annotations:
              summary: Recall of "fraud" in model "m" has collapsed
              description: Recall of "fraud" fell from 0.91 to 0.36 on 42 cases since 1970-01-01 00:02:00 +0000 UTC.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonrecallcollapsed
              page_url: http://127.0.0.1:10172/#model=m&from=1970-01-01T00:02:00Z
      - eval_time: 29m
        alertname: RecallmonRecallCollapsed
        exp_alerts: *collapse
      - eval_time: 34m
        alertname: RecallmonRecallCollapsed
        exp_alerts: *collapse
      - { eval_time: 35m, alertname: RecallmonRecallCollapsed, exp_alerts: [] }

  - name: a backfilled collapse fires when the backfill ends, and not if the backfill ends it
    interval: 1m
    input_series:
      - { series: 'recallmon_recall_collapsed{model="over",class="fraud"}', values: 0 1x3 0x15 }
      - { series: 'recallmon_collapse_backfilled{model="over",class="fraud"}', values: 0 1x3 0x15 }
      - { series: 'recallmon_recall_collapsed{model="open",class="fraud"}', values: 0 1x19 }
      - { series: 'recallmon_collapse_backfilled{model="open",class="fraud"}', values: 0 1x3 0x15 }
    promql_expr_test:
      - { expr: 'group by (model) (ALERTS{alertname="RecallmonRecallCollapsed"})', eval_time: 4m, exp_samples: [] }
      - expr: group by (model) (ALERTS{alertname="RecallmonRecallCollapsed"})
        eval_time: 6m
        exp_samples: [{ labels: '{model="open"}', value: 1 }]

  - name: a collapse quotes its root cause
    interval: 1m
    input_series:
      - { series: 'recallmon_recall_collapsed{model="m",class="fraud"}', values: 1 }
      - { series: 'recallmon_root_cause_info{model="m",class="fraud",slice="amount > 500"}', values: 1 }
      - { series: 'recallmon_root_cause_info{model="other",class="fraud",slice="shop = 7"}', values: 1 }
      - { series: 'recallmon_slice_extra_false_negatives_ratio{model="m",class="fraud",slice="amount > 500"}', values: 0.94 }
    alert_rule_test:
      - eval_time: 0m
        alertname: RecallmonRecallCollapsed
        exp_alerts:
          - exp_labels: { severity: critical, model: m, class: fraud }
            exp_annotations:
              summary: Recall of "fraud" in model "m" has collapsed
              description: Recall of "fraud" fell. The root cause is "amount > 500", with 94% of the extra false negatives.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonrecallcollapsed
              page_url: http://127.0.0.1:10172/#model=m

  - name: a small slice opens one ticket after an hour, though its bound moves, and ends with the recovery
    interval: 1m
    input_series:
      - { series: 'recallmon_slice_recall_dropped{model="m",class="fraud",slice="amount > 490"}', values: 1x29 stale }
      - { series: 'recallmon_slice_recall_dropped{model="m",class="fraud",slice="amount > 500"}', values: _x30 1x40 stale }
      - { series: 'recallmon_slice_recall_baseline_ratio{model="m",class="fraud",slice="amount > 500"}', values: 0.9x70 }
      - { series: 'recallmon_slice_recall_ratio{model="m",class="fraud",slice="amount > 500"}', values: 0x70 }
      - { series: 'recallmon_slice_support{model="m",class="fraud",slice="amount > 500"}', values: 31x70 }
    alert_rule_test:
      - { eval_time: 59m, alertname: RecallmonSliceRecallDropped, exp_alerts: [] }
      - eval_time: 60m
        alertname: RecallmonSliceRecallDropped
        exp_alerts:
          - exp_labels: { severity: warning, model: m, class: fraud }
            exp_annotations:
              summary: Recall of "fraud" in model "m" has dropped in a small slice
              description: Recall has fallen from 0.90 to 0.00 on 31 cases where "amount > 500".
              runbook_url: http://127.0.0.1:10172/runbook#recallmonslicerecalldropped
              page_url: http://127.0.0.1:10172/#model=m
      - { eval_time: 90m, alertname: RecallmonSliceRecallDropped, exp_alerts: [] }

  - name: the only live version is not the worst segment
    interval: 1m
    input_series:
      - series: 'recallmon_recall_since_onset_ratio{model="m",class="fraud"}'
        values: 0.3x1
      - series: 'recallmon_segment_recall_collapsed{model="m",class="fraud",dimension="model_version",segment="v3"}'
        values: 1x1
      - series: 'recallmon_segment_recall_baseline_ratio{model="m",class="fraud",dimension="model_version",segment="v3"}'
        values: 0.9x1
      - series: 'recallmon_segment_recall_since_onset_ratio{model="m",class="fraud",dimension="model_version",segment="v3"}'
        values: 0.3x1
      - series: 'recallmon_segment_support_since_onset{model="m",class="fraud",dimension="model_version",segment="v3"}'
        values: 300x1
      - series: 'recallmon_segment_recall_collapsed{model="m",class="fraud",dimension="country",segment="BR"}'
        values: 1x1
      - series: 'recallmon_segment_recall_baseline_ratio{model="m",class="fraud",dimension="country",segment="BR"}'
        values: 0.9x1
      - series: 'recallmon_segment_recall_since_onset_ratio{model="m",class="fraud",dimension="country",segment="BR"}'
        values: 0.1x1
      - series: 'recallmon_segment_support_since_onset{model="m",class="fraud",dimension="country",segment="BR"}'
        values: 100x1
    promql_expr_test:
      - expr: group by (segment) (segment:recallmon_worst_collapse:info)
        eval_time: 1m
        exp_samples: [{ labels: '{segment="BR"}', value: 1 }]

  - name: a collapse ends when its daemon is no longer a target
    interval: 1m
    input_series:
      - { series: 'up', values: 1x4 stale }
      - { series: 'recallmon_events_accepted_total{source="http"}', values: 1x4 stale }
      - { series: 'recallmon_recall_collapsed{model="m",class="fraud"}', values: 1x4 stale }
    alert_rule_test:
      - { eval_time: 16m, alertname: RecallmonRecallCollapsed, exp_alerts: [] }

  - name: a name full of syntax stays text
    interval: 1m
    input_series:
      - { series: 'recallmon_recall_collapsed{model="a\"} or {{ 1 }}\\",class="fraud"}', values: 1 }
      - { series: 'recallmon_recall_baseline_ratio{model="a\"} or {{ 1 }}\\",class="fraud"}', values: 0.9 }
      - { series: 'recallmon_recall_baseline_ratio{model="m",class="fraud"}', values: 0.5 }
    alert_rule_test:
      - eval_time: 0m
        alertname: RecallmonRecallCollapsed
        exp_alerts:
          - exp_labels: { severity: critical, model: 'a"} or {{ 1 }}\', class: fraud }
            exp_annotations:
              summary: Recall of "fraud" in model "a\"} or {{ 1 }}\\" has collapsed
              description: Recall of "fraud" fell from 0.90.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonrecallcollapsed
              page_url: http://127.0.0.1:10172/#model=a%22%7D+or+%7B%7B+1+%7D%7D%5C

  - name: a segment, its model and a second segment make one alert, which names the worst and outlasts downtime
    interval: 1m
    input_series:
      - { series: 'up', values: 1x19 0x9 1x10 }
      - { series: 'recallmon_events_accepted_total{source="http"}', values: 1x19 stale _x9 1x10 }
      - { series: 'recallmon_recall_collapsed{model="m",class="fraud"}', values: 0x9 1x9 stale _x9 0x10 }
      - series: 'recallmon_segment_recall_collapsed{model="m",class="fraud",dimension="country",segment="BR"}'
        values: 1x19 stale _x9 1x4 stale
      - series: 'recallmon_segment_recall_baseline_ratio{model="m",class="fraud",dimension="country",segment="BR"}'
        values: 0.9x19 stale
      - series: 'recallmon_segment_recall_since_onset_ratio{model="m",class="fraud",dimension="country",segment="BR"}'
        values: 0x19 stale
      - series: 'recallmon_segment_support_since_onset{model="m",class="fraud",dimension="country",segment="BR"}'
        values: 12x19 stale
      - series: 'recallmon_segment_collapse_onset_timestamp_seconds{model="m",class="fraud",dimension="country",segment="BR"}'
        values: 60x19 stale
      - series: 'recallmon_segment_recall_collapsed{model="m",class="fraud",dimension="country",segment="DE"}'
        values: _x10 1x9 stale _x9 1x10
      - series: 'recallmon_segment_recall_baseline_ratio{model="m",class="fraud",dimension="country",segment="DE"}'
        values: _x10 0.9x9 stale
      - series: 'recallmon_segment_recall_since_onset_ratio{model="m",class="fraud",dimension="country",segment="DE"}'
        values: _x10 0.6x9 stale
      - series: 'recallmon_segment_support_since_onset{model="m",class="fraud",dimension="country",segment="DE"}'
        values: _x10 50x9 stale
      - series: 'recallmon_segment_collapse_onset_timestamp_seconds{model="m",class="fraud",dimension="country",segment="DE"}'
        values: _x10 300x9 stale
    alert_rule_test:
      - eval_time: 0m
        alertname: RecallmonRecallCollapsed
        exp_alerts:
          - exp_labels: { severity: critical, model: m, class: fraud }
            exp_annotations:
              summary: Recall of "fraud" in model "m" has collapsed
              description: >-
                Recall of "fraud" has collapsed in a part of the traffic.
                The worst segment is where "country" is "BR": recall there fell from 0.90 to 0.00 on 12 cases since
                1970-01-01 00:01:00 +0000 UTC.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonrecallcollapsed
              page_url: http://127.0.0.1:10172/#model=m&from=1970-01-01T00:01:00Z
      - eval_time: 15m
        alertname: RecallmonRecallCollapsed
        exp_alerts:
          - exp_labels: { severity: critical, model: m, class: fraud }
            exp_annotations:
              summary: Recall of "fraud" in model "m" has collapsed
              description: >-
                Recall of "fraud" fell.
                The worst segment is where "country" is "BR": recall there fell from 0.90 to 0.00 on 12 cases since
                1970-01-01 00:01:00 +0000 UTC. In all, 2 segments have collapsed.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonrecallcollapsed
              page_url: http://127.0.0.1:10172/#model=m&from=1970-01-01T00:01:00Z
      - eval_time: 29m
        alertname: RecallmonRecallCollapsed
        exp_alerts:
          - exp_labels: { severity: critical, model: m, class: fraud }
            exp_annotations:
              summary: Recall of "fraud" in model "m" has collapsed
              description: >-
                Recall of "fraud" fell.
                The worst segment is where "country" is "BR": recall there fell from 0.90 to 0.00 on 12 cases since
                1970-01-01 00:01:00 +0000 UTC.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonrecallcollapsed
              page_url: http://127.0.0.1:10172/#model=m
      - { eval_time: 35m, alertname: RecallmonRecallCollapsed, exp_alerts: [] }
    promql_expr_test:
      # The alert has been active since time 0, without a gap.
      - expr: count_over_time(ALERTS{alertname="RecallmonRecallCollapsed"}[1h] offset 1s) >= bool 35
        eval_time: 40m
        exp_samples:
          - labels: '{alertname="RecallmonRecallCollapsed",alertstate="firing",severity="critical",model="m",class="fraud"}'
            value: 1

  - name: a segment has a day to follow its model's recovery, and one that falls later has none
    interval: 5m
    input_series:
      - { series: 'recallmon_recall_collapsed{model="m",class="fraud"}', values: 1x12 0x300 }
      - series: 'recallmon_segment_recall_collapsed{model="m",class="fraud",dimension="country",segment="DE"}'
        values: 1x312
      - series: 'recallmon_segment_recall_collapsed{model="m",class="fraud",dimension="country",segment="BR"}'
        values: _x23 1x12 stale
      - series: 'recallmon_segment_recall_baseline_ratio{model="m",class="fraud",dimension="country",segment="BR"}'
        values: _x23 0.9x12 stale
      - series: 'recallmon_segment_recall_since_onset_ratio{model="m",class="fraud",dimension="country",segment="BR"}'
        values: _x23 0x12 stale
      - series: 'recallmon_segment_support_since_onset{model="m",class="fraud",dimension="country",segment="BR"}'
        values: _x23 12x12 stale
      - series: 'recallmon_segment_collapse_onset_timestamp_seconds{model="m",class="fraud",dimension="country",segment="BR"}'
        values: _x23 60x12 stale
    alert_rule_test:
      - { eval_time: 90m, alertname: RecallmonRecallCollapsed, exp_alerts: [] }
      - eval_time: 150m
        alertname: RecallmonRecallCollapsed
        exp_alerts:
          - exp_labels: { severity: critical, model: m, class: fraud }
            exp_annotations:
              summary: Recall of "fraud" in model "m" has collapsed
              description: >-
                Recall of "fraud" has collapsed in a part of the traffic.
                The worst segment is where "country" is "BR": recall there fell from 0.90 to 0.00 on 12 cases since
                1970-01-01 00:01:00 +0000 UTC. In all, 2 segments have collapsed.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonrecallcollapsed
              page_url: http://127.0.0.1:10172/#model=m&from=1970-01-01T00:01:00Z
      - { eval_time: 25h, alertname: RecallmonRecallCollapsed, exp_alerts: [] }
      - eval_time: 26h
        alertname: RecallmonRecallCollapsed
        exp_alerts:
          - exp_labels: { severity: critical, model: m, class: fraud }
            exp_annotations:
              summary: Recall of "fraud" in model "m" has collapsed
              description: >-
                Recall of "fraud" has collapsed in a part of the traffic.
                The worst segment is where "country" is "DE": recall there fell.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonrecallcollapsed
              page_url: http://127.0.0.1:10172/#model=m

  - name: a model that collapses over a day after its segment escalates, through downtime, until it recovers
    interval: 5m
    input_series:
      - { series: 'up', values: 1x311 0x11 1x23 }
      - { series: 'recallmon_events_accepted_total{source="http"}', values: 1x311 stale _x11 1x23 }
      - { series: 'recallmon_recall_collapsed{model="m",class="fraud"}', values: 0x299 1x11 stale _x11 1x11 0x11 }
      - series: 'recallmon_segment_recall_collapsed{model="m",class="fraud",dimension="country",segment="BR"}'
        values: 1x311 stale _x11 1x23
    alert_rule_test:
      - eval_time: 25h
        alertname: RecallmonRecallCollapsed
        exp_alerts:
          - exp_labels: { severity: critical, model: m, class: fraud }
            exp_annotations:
              summary: Recall of "fraud" in model "m" has collapsed
              description: 'Recall of "fraud" fell. The worst segment is where "country" is "BR": recall there fell.'
              runbook_url: http://127.0.0.1:10172/runbook#recallmonrecallcollapsed
              page_url: http://127.0.0.1:10172/#model=m
          - exp_labels: { severity: critical, model: m, class: fraud, escalation: whole_model }
            exp_annotations:
              summary: Recall of "fraud" in model "m" has collapsed, now in the whole model
              description: 'Recall of "fraud" fell. The worst segment is where "country" is "BR": recall there fell.'
              runbook_url: http://127.0.0.1:10172/runbook#recallmonrecallcollapsed
              page_url: http://127.0.0.1:10172/#model=m
    promql_expr_test:
      # The minutes for which each has fired: the incident all the time, and the escalation from 25h to 28h.
      - expr: sum by (escalation) (count_over_time(ALERTS{alertname="RecallmonRecallCollapsed"}[2d]))
        eval_time: 28h30m
        exp_samples: [{ labels: '{}', value: 1711 }, { labels: '{escalation="whole_model"}', value: 180 }]

  - name: a model that collapses within a day of its segment, or after the segment's recovery, does not escalate
    interval: 5m
    input_series:
      - { series: 'recallmon_recall_collapsed{model="early",class="fraud"}', values: 0x275 1x48 }
      - series: 'recallmon_segment_recall_collapsed{model="early",class="fraud",dimension="country",segment="BR"}'
        values: 1x324
      - { series: 'recallmon_recall_collapsed{model="after",class="fraud"}', values: 0x301 1x22 }
      - series: 'recallmon_segment_recall_collapsed{model="after",class="fraud",dimension="country",segment="BR"}'
        values: 1x299 stale
      # The segment collapses again exactly a day later.
      - { series: 'recallmon_recall_collapsed{model="nightly",class="fraud"}', values: 0x293 1x30 }
      - series: 'recallmon_segment_recall_collapsed{model="nightly",class="fraud",dimension="country",segment="BR"}'
        values: 1x23 stale _x263 1x36
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{escalation!=""}[2d])', eval_time: 27h, exp_samples: [] }
      - expr: count(ALERTS{alertname="RecallmonRecallCollapsed"})
        eval_time: 27h
        exp_samples: [{ labels: '{}', value: 3 }]

  - name: the majority class opens a ticket, which stays a ticket while the daemon is down
    interval: 1m
    input_series:
      - { series: 'up', values: 1x4 0x9 }
      - { series: 'recallmon_events_accepted_total{source="http"}', values: 1x4 stale }
      - { series: 'recallmon_recall_collapsed{model="m",class="legit"}', values: 1x4 stale }
      - { series: 'recallmon_class_pages{model="m",class="legit"}', values: 0x4 stale }
      - { series: 'recallmon_recall_collapsed{model="m",class="fraud"}', values: 0x4 stale }
      - { series: 'recallmon_recall_dip{model="m",class="fraud"}', values: 1x4 stale }
      - { series: 'recallmon_class_pages{model="m",class="fraud"}', values: 1x4 stale }
    alert_rule_test:
      - eval_time: 1m
        alertname: RecallmonRecallCollapsed
        exp_alerts: &ticket
          - exp_labels: { severity: warning, model: m, class: legit }
            exp_annotations:
              summary: Recall of "legit" in model "m" has collapsed
              description: >-
                Recall of "legit" fell.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonrecallcollapsed
              page_url: http://127.0.0.1:10172/#model=m
      - { eval_time: 12m, alertname: RecallmonRecallCollapsed, exp_alerts: *ticket }

  - name: a segment of the majority class opens a ticket, and pages once the class has a floor
    interval: 1m
    input_series:
      - { series: 'recallmon_recall_collapsed{model="m",class="legit"}', values: 0x9 }
      - { series: 'recallmon_class_pages{model="m",class="legit"}', values: 0x4 1x4 }
      - series: 'recallmon_segment_recall_collapsed{model="m",class="legit",dimension="country",segment="DE"}'
        values: 1x9
    alert_rule_test:
      - eval_time: 1m
        alertname: RecallmonRecallCollapsed
        exp_alerts:
          - exp_labels: { severity: warning, model: m, class: legit }
            exp_annotations:
              summary: Recall of "legit" in model "m" has collapsed
              description: >-
                Recall of "legit" has collapsed in a part of the traffic.
                The worst segment is where "country" is "DE": recall there fell.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonrecallcollapsed
              page_url: http://127.0.0.1:10172/#model=m
      - eval_time: 6m
        alertname: RecallmonRecallCollapsed
        exp_alerts:
          - exp_labels: { severity: critical, model: m, class: legit }
            exp_annotations:
              summary: Recall of "legit" in model "m" has collapsed
              description: >-
                Recall of "legit" has collapsed in a part of the traffic.
                The worst segment is where "country" is "DE": recall there fell.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonrecallcollapsed
              page_url: http://127.0.0.1:10172/#model=m

  - name: links use the daemon's external_url, also while it is down
    interval: 1m
    input_series:
      - { series: 'up{job="recallmon",instance="a:1"}', values: 1x4 0x9 }
      - series: 'recallmon_external_url_info{job="recallmon",instance="a:1",url="https://ml.example.com/recall"}'
        values: 1x4 stale
    alert_rule_test:
      - eval_time: 12m
        alertname: RecallmonDown
        exp_alerts:
          - exp_labels: { severity: critical, job: recallmon, instance: 'a:1' }
            exp_annotations:
              summary: The metrics of recallmon cannot be scraped
              description: Scrapes of a:1 fail, so a collapse would go unseen.
              runbook_url: https://ml.example.com/recall/runbook#recallmondown
              page_url: https://ml.example.com/recall/

  - name: recall is held to its floor in the lead window only
    interval: 1m
    input_series:
      - { series: 'recallmon_recall_collapsed{model="m",class="fraud"}', values: 0x20 }
      - { series: 'recallmon_recall_ratio{model="m",window="24h",class="fraud"}', values: 0.6x20 }
      - { series: 'recallmon_support{model="m",window="24h",class="fraud"}', values: 80x20 }
      - { series: 'recallmon_window_provisional{model="m",window="24h"}', values: 0x20 }
      - { series: 'recallmon_lead_window_info{model="m",window="24h"}', values: 1x20 }
      - { series: 'recallmon_recall_ratio{model="m",window="5m",class="fraud"}', values: 0.1x20 }
      - { series: 'recallmon_support{model="m",window="5m",class="fraud"}', values: 60x20 }
      - { series: 'recallmon_window_provisional{model="m",window="5m"}', values: 0x20 }
      - { series: 'recallmon_min_recall_ratio{model="m",class="fraud"}', values: 0.7x20 }
      - { series: 'recallmon_recall_baseline_ratio{model="m",class="fraud"}', values: 0.65x20 }
      - { series: 'recallmon_recall_collapsed{model="no floor",class="fraud"}', values: 0x20 }
      - { series: 'recallmon_recall_ratio{model="no floor",window="24h",class="fraud"}', values: 0.6x20 }
      - { series: 'recallmon_support{model="no floor",window="24h",class="fraud"}', values: 80x20 }
      - { series: 'recallmon_window_provisional{model="no floor",window="24h"}', values: 0x20 }
      - { series: 'recallmon_lead_window_info{model="no floor",window="24h"}', values: 1x20 }
    alert_rule_test:
      - { eval_time: 14m, alertname: RecallmonRecallUnderFloor, exp_alerts: [] }
      - eval_time: 15m
        alertname: RecallmonRecallUnderFloor
        exp_alerts:
          - exp_labels: { severity: warning, model: m, class: fraud, window: 24h }
            exp_annotations:
              summary: Recall of "fraud" in model "m" is under its floor
              description: >-
                Recall of "fraud" is 0.60 in the window "24h", on 80 cases. The floor is 0.70. The baseline is 0.65.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonrecallunderfloor
              page_url: http://127.0.0.1:10172/#model=m

  - name: a recall of 0 fires; one that is undefined, provisional or on too few cases does not
    interval: 1m
    input_series:
      - { series: 'recallmon_recall_collapsed{model="m",class="fraud"}', values: 0x20 }
      - { series: 'recallmon_recall_ratio{model="m",window="24h",class="fraud"}', values: 0x20 }
      - { series: 'recallmon_support{model="m",window="24h",class="fraud"}', values: 50x20 }
      - { series: 'recallmon_window_provisional{model="m",window="24h"}', values: 0x20 }
      - { series: 'recallmon_lead_window_info{model="m",window="24h"}', values: 1x20 }
      - { series: 'recallmon_recall_baseline_ratio{model="m",class="fraud"}', values: NaN+0x20 }
      - { series: 'recallmon_recall_collapsed{model="undefined",class="fraud"}', values: 0x20 }
      - { series: 'recallmon_recall_ratio{model="undefined",window="24h",class="fraud"}', values: NaN+0x20 }
      - { series: 'recallmon_support{model="undefined",window="24h",class="fraud"}', values: 80x20 }
      - { series: 'recallmon_window_provisional{model="undefined",window="24h"}', values: 0x20 }
      - { series: 'recallmon_lead_window_info{model="undefined",window="24h"}', values: 1x20 }
      - { series: 'recallmon_recall_collapsed{model="low support",class="fraud"}', values: 0x20 }
      - { series: 'recallmon_recall_ratio{model="low support",window="24h",class="fraud"}', values: 0x20 }
      - { series: 'recallmon_support{model="low support",window="24h",class="fraud"}', values: 49x20 }
      - { series: 'recallmon_window_provisional{model="low support",window="24h"}', values: 0x20 }
      - { series: 'recallmon_lead_window_info{model="low support",window="24h"}', values: 1x20 }
      - { series: 'recallmon_recall_collapsed{model="provisional",class="fraud"}', values: 0x20 }
      - { series: 'recallmon_recall_ratio{model="provisional",window="24h",class="fraud"}', values: 0x20 }
      - { series: 'recallmon_support{model="provisional",window="24h",class="fraud"}', values: 80x20 }
      - { series: 'recallmon_window_provisional{model="provisional",window="24h"}', values: 1x20 }
      - { series: 'recallmon_lead_window_info{model="provisional",window="24h"}', values: 1x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: RecallmonRecallUnderFloor
        exp_alerts:
          - exp_labels: { severity: warning, model: m, class: fraud, window: 24h }
            exp_annotations:
              summary: Recall of "fraud" in model "m" is under its floor
              description: Recall of "fraud" is 0.00 in the window "24h", on 50 cases. The floor is 0.50.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonrecallunderfloor
              page_url: http://127.0.0.1:10172/#model=m

  - name: a low precision fires; one that is undefined, provisional or on too few cases does not
    interval: 1m
    input_series:
      - { series: 'recallmon_recall_collapsed{model="m",class="fraud"}', values: 0x20 }
      - { series: 'recallmon_precision_ratio{model="m",window="24h",class="fraud"}', values: 0.04x20 }
      - { series: 'recallmon_confusion{model="m",window="24h",actual="legit",predicted="fraud"}', values: 48x20 }
      - { series: 'recallmon_support{model="m",window="24h",class="fraud"}', values: 3x20 }
      - { series: 'recallmon_window_provisional{model="m",window="24h"}', values: 0x20 }
      - { series: 'recallmon_lead_window_info{model="m",window="24h"}', values: 1x20 }
      - { series: 'recallmon_confusion{model="m",window="24h",actual="fraud",predicted="fraud"}', values: 2x20 }
      - { series: 'recallmon_recall_collapsed{model="undefined",class="fraud"}', values: 0x20 }
      - { series: 'recallmon_precision_ratio{model="undefined",window="24h",class="fraud"}', values: NaN+0x20 }
      - series: 'recallmon_confusion{model="undefined",window="24h",actual="legit",predicted="fraud"}'
        values: 80x20
      - { series: 'recallmon_support{model="undefined",window="24h",class="fraud"}', values: 3x20 }
      - { series: 'recallmon_window_provisional{model="undefined",window="24h"}', values: 0x20 }
      - { series: 'recallmon_lead_window_info{model="undefined",window="24h"}', values: 1x20 }
      - { series: 'recallmon_recall_collapsed{model="low support",class="fraud"}', values: 0x20 }
      - { series: 'recallmon_precision_ratio{model="low support",window="24h",class="fraud"}', values: 0x20 }
      - { series: 'recallmon_confusion{model="low support",window="24h",actual="legit",predicted="fraud"}', values: 49x20 }
      - { series: 'recallmon_support{model="low support",window="24h",class="fraud"}', values: 3x20 }
      - { series: 'recallmon_window_provisional{model="low support",window="24h"}', values: 0x20 }
      - { series: 'recallmon_lead_window_info{model="low support",window="24h"}', values: 1x20 }
      - { series: 'recallmon_confusion{model="low support",window="24h",actual="legit",predicted="legit"}', values: 900x20 }
      - { series: 'recallmon_recall_collapsed{model="provisional",class="fraud"}', values: 0x20 }
      - { series: 'recallmon_precision_ratio{model="provisional",window="24h",class="fraud"}', values: 0x20 }
      - series: 'recallmon_confusion{model="provisional",window="24h",actual="legit",predicted="fraud"}'
        values: 80x20
      - { series: 'recallmon_support{model="provisional",window="24h",class="fraud"}', values: 3x20 }
      - { series: 'recallmon_window_provisional{model="provisional",window="24h"}', values: 1x20 }
      - { series: 'recallmon_lead_window_info{model="provisional",window="24h"}', values: 1x20 }
      - { series: 'recallmon_recall_collapsed{model="no positives",class="fraud"}', values: 0x20 }
      - { series: 'recallmon_precision_ratio{model="no positives",window="24h",class="fraud"}', values: 0x20 }
      - series: 'recallmon_confusion{model="no positives",window="24h",actual="legit",predicted="fraud"}'
        values: 80x20
      - { series: 'recallmon_support{model="no positives",window="24h",class="fraud"}', values: 0x20 }
      - { series: 'recallmon_window_provisional{model="no positives",window="24h"}', values: 0x20 }
      - { series: 'recallmon_lead_window_info{model="no positives",window="24h"}', values: 1x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: RecallmonPrecisionUnderFloor
        exp_alerts:
          - exp_labels: { severity: warning, model: m, class: fraud, window: 24h }
            exp_annotations:
              summary: Precision of "fraud" in model "m" is under its floor
              description: Precision of "fraud" is 0.04 in the window "24h", on 50 predictions. The floor is 0.10.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonprecisionunderfloor
              page_url: http://127.0.0.1:10172/#model=m

  - name: a segment's predicted rate warns only while the model's does not
    interval: 1m
    input_series:
      - { series: 'recallmon_predicted_rate_warning{model="m",class="fraud"}', values: 0x9 1x9 0 }
      - { series: 'recallmon_predicted_rate_ratio{model="m",class="fraud"}', values: 0.005x20 }
      - { series: 'recallmon_predicted_rate_baseline_ratio{model="m",class="fraud"}', values: 0.02x20 }
      - series: 'recallmon_segment_predicted_rate_warning{model="m",class="fraud",dimension="country",segment="BR"}'
        values: 1x20
      - series: 'recallmon_segment_predicted_rate_ratio{model="m",class="fraud",dimension="country",segment="BR"}'
        values: 0x20
      - series: 'recallmon_segment_predicted_rate_baseline_ratio{model="m",class="fraud",dimension="country",segment="BR"}'
        values: 0.03x20
    alert_rule_test:
      - eval_time: 5m
        alertname: RecallmonPredictedRateShifted
        exp_alerts:
          - exp_labels: { severity: warning, model: m, class: fraud, dimension: country, segment: BR }
            exp_annotations:
              summary: Model "m" predicts "fraud" at an unusual rate where "country" is "BR"
              description: The share of predictions that say "fraud" has moved from 3% to 0%.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonpredictedrateshifted
              page_url: http://127.0.0.1:10172/#model=m
      - eval_time: 15m
        alertname: RecallmonPredictedRateShifted
        exp_alerts:
          - exp_labels: { severity: warning, model: m, class: fraud }
            exp_annotations:
              summary: Model "m" predicts "fraud" at an unusual rate
              description: The share of predictions that say "fraud" has moved from 2% to 0.5%.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonpredictedrateshifted
              page_url: http://127.0.0.1:10172/#model=m
      - { eval_time: 20m, alertname: RecallmonPredictedRateShifted, exp_alerts: [] }

  - name: predictions stop
    interval: 1m
    input_series:
      - { series: 'recallmon_predictions_stopped{model="m"}', values: 0x4 1x5 }
      - { series: 'recallmon_last_prediction_timestamp_seconds{model="m"}', values: 60x10 }
    alert_rule_test:
      - { eval_time: 9m, alertname: RecallmonPredictionsStopped, exp_alerts: [] }
      - eval_time: 10m
        alertname: RecallmonPredictionsStopped
        exp_alerts:
          - exp_labels: { severity: warning, model: m }
            exp_annotations:
              summary: Model "m" has stopped sending predictions
              description: Its last prediction was 9m 0s ago.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonpredictionsstopped
              page_url: http://127.0.0.1:10172/#model=m

  - name: outcomes stop; an unused model and a new one do not fire
    interval: 5m
    input_series:
      - { series: 'recallmon_last_outcome_timestamp_seconds{model="m"}', values: 3600x340 }
      - { series: 'recallmon_last_prediction_timestamp_seconds{model="m"}', values: 0+300x340 }
      - { series: 'recallmon_last_outcome_timestamp_seconds{model="unused"}', values: NaN+0x340 }
      - { series: 'recallmon_last_prediction_timestamp_seconds{model="unused"}', values: NaN+0x340 }
      - { series: 'recallmon_last_outcome_timestamp_seconds{model="new"}', values: NaN+0x340 }
      - { series: 'recallmon_last_prediction_timestamp_seconds{model="new"}', values: NaN+0x99 30000+300x240 }
    alert_rule_test:
      - { eval_time: 27h, alertname: RecallmonNoOutcomes, exp_alerts: [] }
      - eval_time: 28h
        alertname: RecallmonNoOutcomes
        exp_alerts:
          - exp_labels: { severity: warning, model: m }
            exp_annotations:
              summary: Model "m" gets no outcomes
              description: None has come for at least 1d 3h 0m 0s, so a collapse would go unseen.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonnooutcomes
              page_url: http://127.0.0.1:10172/#model=m

  - name: outcomes never begin
    interval: 5m
    input_series:
      - { series: 'recallmon_last_outcome_timestamp_seconds{model="m"}', values: NaN+0x330 }
      - { series: 'recallmon_last_prediction_timestamp_seconds{model="m"}', values: 0+300x330 }
    alert_rule_test:
      - { eval_time: 25h, alertname: RecallmonNoOutcomes, exp_alerts: [] }
      - eval_time: 27h
        alertname: RecallmonNoOutcomes
        exp_alerts:
          - exp_labels: { severity: warning, model: m }
            exp_annotations:
              summary: Model "m" gets no outcomes
              description: None has come for at least 1d 2h 0m 0s, so a collapse would go unseen.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonnooutcomes
              page_url: http://127.0.0.1:10172/#model=m

  - name: one source stalls while another flows
    interval: 1m
    input_series:
      - { series: 'recallmon_source_stalled{source="chargebacks"}', values: 1x10 }
      - { series: 'recallmon_source_last_outcome_timestamp_seconds{source="chargebacks"}', values: 0x10 }
      - { series: 'recallmon_source_expected_gap_seconds{source="chargebacks"}', values: 120x10 }
      - { series: 'recallmon_source_stalled{source="reviews"}', values: 0x10 }
      - { series: 'recallmon_source_last_outcome_timestamp_seconds{source="reviews"}', values: 0+60x10 }
    alert_rule_test:
      - eval_time: 10m
        alertname: RecallmonNoOutcomes
        exp_alerts:
          - exp_labels: { severity: warning, source: chargebacks }
            exp_annotations:
              summary: Source "chargebacks" has stalled
              description: Its last outcome came 10m 0s ago. One is expected at least every 2m 0s.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonnooutcomes
              page_url: http://127.0.0.1:10172/

  - name: an expected source never sends
    interval: 1m
    input_series:
      - { series: 'recallmon_source_stalled{source="chargebacks"}', values: 1x10 }
      - { series: 'recallmon_source_last_outcome_timestamp_seconds{source="chargebacks"}', values: NaN+0x10 }
    alert_rule_test:
      - eval_time: 10m
        alertname: RecallmonNoOutcomes
        exp_alerts:
          - exp_labels: { severity: warning, source: chargebacks }
            exp_annotations:
              summary: Source "chargebacks" has stalled
              description: It has never sent an outcome.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonnooutcomes
              page_url: http://127.0.0.1:10172/

  - name: outcomes come too late
    interval: 1m
    input_series:
      - { series: 'recallmon_outcomes_late_ratio{model="m"}', values: 0.08x20 }
      - { series: 'recallmon_outcomes_late_total{model="m",class="fraud"}', values: 0+1x20 }
      - { series: 'recallmon_suggested_horizon_seconds{model="m"}', values: 864000x20 }
      - { series: 'recallmon_outcomes_late_ratio{model="corrected"}', values: 0.08x20 }
      - { series: 'recallmon_outcomes_late_total{model="corrected",class="fraud"}', values: 7x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: RecallmonOutcomesTooLate
        exp_alerts:
          - exp_labels: { severity: warning, model: m }
            exp_annotations:
              summary: Outcomes of model "m" come after its horizon
              description: >-
                8% of its outcomes come too late to count, which can inflate recall. The delays seen suggest a horizon
                of 10d 0h 0m 0s.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonoutcomestoolate
              page_url: http://127.0.0.1:10172/#model=m

  - name: outcomes match nothing
    interval: 1m
    input_series:
      - { series: 'recallmon_outcomes_unmatched_ratio{model="m"}', values: 1x60 }
      - { series: 'recallmon_nothing_joins{model="m"}', values: 1x60 }
      - { series: 'recallmon_outcomes_waiting{model="m",class="fraud"}', values: 0+20x70 }
      - { series: 'recallmon_outcomes_unmatched_total{model="m",class="fraud"}', values: 0x70 }
      - { series: 'recallmon_outcomes_unmatched_ratio{model="corrected"}', values: 0.3x70 }
      - { series: 'recallmon_outcomes_waiting{model="corrected",class="fraud"}', values: 70-1x70 }
      - { series: 'recallmon_outcomes_unmatched_total{model="corrected",class="fraud"}', values: 0+1x70 }
      - { series: 'recallmon_outcomes_unmatched_ratio{model="unused"}', values: NaN+0x60 }
      - { series: 'recallmon_nothing_joins{model="healthy"}', values: 0x60 }
      - { series: 'recallmon_outcomes_waiting{model="healthy",class="fraud"}', values: 3x60 }
    alert_rule_test:
      - eval_time: 15m
        alertname: RecallmonNothingJoins
        exp_alerts:
          - exp_labels: { severity: critical, model: m }
            exp_annotations:
              summary: Predictions and outcomes of model "m" do not join
              description: >-
                Both arrive, but their ids do not match: 300 outcomes wait for a prediction.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonnothingjoins
              page_url: http://127.0.0.1:10172/#model=m
      - { eval_time: 59m, alertname: RecallmonOutcomesUnmatched, exp_alerts: [] }
      - eval_time: 62m
        alertname: RecallmonOutcomesUnmatched
        exp_alerts:
          - exp_labels: { severity: warning, model: m }
            exp_annotations:
              summary: Outcomes of model "m" match no prediction
              description: 100% of its outcomes have an id that no prediction has.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonoutcomesunmatched
              page_url: http://127.0.0.1:10172/#model=m

  - name: selective labels and reused ids leave measures undefined
    interval: 1m
    input_series:
      - series: 'recallmon_undefined_info{model="audit",window="24h",reason="selective_labels",cause="unequal_coverage"}'
        values: 1x70
      - { series: 'recallmon_lead_window_info{model="audit",window="24h"}', values: 1x70 }
      - series: 'recallmon_undefined_info{model="chargebacks",window="24h",reason="selective_labels",cause="positives_only"}'
        values: 1x70
      - { series: 'recallmon_lead_window_info{model="chargebacks",window="24h"}', values: 1x70 }
      - series: 'recallmon_undefined_info{model="flagged",window="24h",reason="selective_labels",cause="unlabelled_class"}'
        values: 1x70
      - { series: 'recallmon_lead_window_info{model="flagged",window="24h"}', values: 1x70 }
      - series: 'recallmon_undefined_info{model="sparse",window="5m",reason="selective_labels",cause="unlabelled_class"}'
        values: 1x70
      - { series: 'recallmon_lead_window_info{model="sparse",window="24h"}', values: 1x70 }
      - series: 'recallmon_undefined_info{model="daily",window="24h",reason="reused_ids",cause="reused_ids"}'
        values: 1x70
      - { series: 'recallmon_lead_window_info{model="daily",window="24h"}', values: 1x70 }
      - series: 'recallmon_undefined_info{model="spam",window="24h",reason="ambiguous_scores",cause="ambiguous_scores"}'
        values: 1x70
    alert_rule_test:
      - { eval_time: 59m, alertname: RecallmonMeasuresUndefined, exp_alerts: [] }
      - eval_time: 60m
        alertname: RecallmonMeasuresUndefined
        exp_alerts:
          - exp_labels: { severity: warning, model: audit, cause: unequal_coverage }
            exp_annotations:
              summary: Measures of model "audit" are undefined
              description: >-
                Label coverage differs between predicted classes. Set label_policy to "sampled" or "complete".
              runbook_url: http://127.0.0.1:10172/runbook#recallmonmeasuresundefined
              page_url: http://127.0.0.1:10172/#model=audit
          - exp_labels: { severity: warning, model: chargebacks, cause: positives_only }
            exp_annotations:
              summary: Measures of model "chargebacks" are undefined
              description: >-
                Predicted negatives get a label only when they are positive. If no label means negative, set
                default_outcome and horizon.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonmeasuresundefined
              page_url: http://127.0.0.1:10172/#model=chargebacks
          - exp_labels: { severity: warning, model: flagged, cause: unlabelled_class }
            exp_annotations:
              summary: Measures of model "flagged" are undefined
              description: >-
                A predicted class has no label. Label a random sample of it, and set label_policy to "sampled".
              runbook_url: http://127.0.0.1:10172/runbook#recallmonmeasuresundefined
              page_url: http://127.0.0.1:10172/#model=flagged
          - exp_labels: { severity: warning, model: daily, cause: reused_ids }
            exp_annotations:
              summary: Measures of model "daily" are undefined
              description: Its ids are reused. Set join = "as_of", or map a unique id in fields.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonmeasuresundefined
              page_url: http://127.0.0.1:10172/#model=daily
          - exp_labels: { severity: warning, model: spam, cause: ambiguous_scores }
            exp_annotations:
              summary: Measures of model "spam" are undefined
              description: Its scores contradict an unmapped label. Set score_type to "confidence" or "positive_class".
              runbook_url: http://127.0.0.1:10172/runbook#recallmonmeasuresundefined
              page_url: http://127.0.0.1:10172/#model=spam

  - name: a batch has bad records
    interval: 1m
    input_series:
      - { series: 'recallmon_events_rejected_total{source="http",reason="unknown_label"}', values: 0x59 12x70 }
      - { series: 'recallmon_events_rejected_total{source="http",reason="syntax"}', values: 3x130 }
    alert_rule_test:
      - { eval_time: 59m, alertname: RecallmonEventsRejected, exp_alerts: [] }
      - eval_time: 70m
        alertname: RecallmonEventsRejected
        exp_alerts:
          - exp_labels: { severity: warning, source: http, reason: unknown_label }
            exp_annotations:
              summary: Records from source "http" are rejected
              description: About 12 were rejected as unknown_label in the last hour.
              runbook_url: http://127.0.0.1:10172/runbook#recallmoneventsrejected
              page_url: http://127.0.0.1:10172/
      - { eval_time: 130m, alertname: RecallmonEventsRejected, exp_alerts: [] }

  - name: clients drop events, also before their source's first request
    interval: 1m
    input_series:
      - { series: 'recallmon_events_dropped_total{source="http"}', values: 0x59 12x70 }
      - { series: 'recallmon_events_dropped_total{source="new"}', values: _x60 7x70 }
    alert_rule_test:
      - { eval_time: 59m, alertname: RecallmonEventsDropped, exp_alerts: [] }
      - eval_time: 70m
        alertname: RecallmonEventsDropped
        exp_alerts:
          - exp_labels: { severity: warning, source: http }
            exp_annotations:
              summary: Clients of source "http" have dropped events
              description: About 12 were reported as lost in the last hour, so the metrics may be biased.
              runbook_url: http://127.0.0.1:10172/runbook#recallmoneventsdropped
              page_url: http://127.0.0.1:10172/
          - exp_labels: { severity: warning, source: new }
            exp_annotations:
              summary: Clients of source "new" have dropped events
              description: About 7 were reported as lost in the last hour, so the metrics may be biased.
              runbook_url: http://127.0.0.1:10172/runbook#recallmoneventsdropped
              page_url: http://127.0.0.1:10172/
      - { eval_time: 130m, alertname: RecallmonEventsDropped, exp_alerts: [] }

  - name: a wrong token loses events; a refused read or an overload is not this alert
    interval: 1m
    input_series:
      - { series: 'recallmon_http_writes_refused_total{code="401",member="a"}', values: 0x59 5x70 }
      - { series: 'recallmon_http_writes_refused_total{code="401",member="b"}', values: 0x59 7x70 }
      - { series: 'recallmon_http_writes_refused_total{code="403"}', values: 0x59 3x70 }
      - { series: 'recallmon_http_writes_refused_total{code="429"}', values: 0+1x130 }
      - { series: 'recallmon_http_requests_refused_total{code="401"}', values: 0+1x130 }
    alert_rule_test:
      - { eval_time: 59m, alertname: RecallmonWritesUnauthorized, exp_alerts: [] }
      - eval_time: 70m
        alertname: RecallmonWritesUnauthorized
        exp_alerts:
          - exp_labels: { severity: warning, code: "401" }
            exp_annotations:
              summary: recallmon refuses events from a sender that is not authorized
              description: >-
                About 12 requests to /v1/events got 401 in the last hour. Their events are lost unless they are sent again.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonwritesunauthorized
              page_url: http://127.0.0.1:10172/
          - exp_labels: { severity: warning, code: "403" }
            exp_annotations:
              summary: recallmon refuses events from a sender that is not authorized
              description: >-
                About 3 requests to /v1/events got 403 in the last hour. Their events are lost unless they are sent again.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonwritesunauthorized
              page_url: http://127.0.0.1:10172/
      - { eval_time: 130m, alertname: RecallmonWritesUnauthorized, exp_alerts: [] }

  - name: a pull source fails briefly, and then for long
    interval: 1m
    input_series:
      - { series: 'recallmon_pull_failing{source="labels"}', values: 1x4 0x4 1x20 }
    alert_rule_test:
      - { eval_time: 15m, alertname: RecallmonPullFailing, exp_alerts: [] }
      - eval_time: 25m
        alertname: RecallmonPullFailing
        exp_alerts:
          - exp_labels: { severity: warning, source: labels }
            exp_annotations:
              summary: Source "labels" cannot be read
              description: Every run of its `path` or `command` has failed for 10 minutes.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonpullfailing
              page_url: http://127.0.0.1:10172/

  - name: the daemon goes down, and then its target vanishes
    interval: 1m
    input_series:
      - { series: 'up{job="recallmon",instance="a:1"}', values: 1 0 1 0x4 stale }
      - { series: 'up{job="other",instance="b:1"}', values: 0x20 }
    alert_rule_test:
      - { eval_time: 2m, alertname: RecallmonDown, exp_alerts: [] }
      - eval_time: 6m
        alertname: RecallmonDown
        exp_alerts:
          - exp_labels: { severity: critical, job: recallmon, instance: 'a:1' }
            exp_annotations:
              summary: The metrics of recallmon cannot be scraped
              description: Scrapes of a:1 fail, so a collapse would go unseen.
              runbook_url: http://a:1/runbook#recallmondown
              page_url: http://a:1/
      - eval_time: 15m
        alertname: RecallmonDown
        exp_alerts:
          - exp_labels: { severity: critical, job: recallmon }
            exp_annotations:
              summary: The metrics of recallmon cannot be scraped
              description: Prometheus has no target in this job, so a collapse would go unseen.
              runbook_url: http://127.0.0.1:10172/runbook#recallmondown
              page_url: http://127.0.0.1:10172/

  - name: the disk fills and a reload fails
    interval: 1m
    input_series:
      - { series: 'up{job="recallmon",instance="a:1"}', values: 1x240 }
      - { series: 'recallmon_storage_writable{instance="a:1"}', values: 1x4 0x20 }
      - { series: 'recallmon_config_last_reload_successful{instance="a:1"}', values: 1x4 0x20 }
      - { series: 'recallmon_http_requests_refused_total{instance="a:1",code="503"}', values: 0x4 30+30x20 }
      - { series: 'recallmon_http_requests_refused_total{instance="a:1",code="401"}', values: 0+30x25 }
    alert_rule_test:
      - { eval_time: 4m, alertname: RecallmonStorageNotWritable, exp_alerts: [] }
      - { eval_time: 4m, alertname: RecallmonReloadFailed, exp_alerts: [] }
      - { eval_time: 15m, alertname: RecallmonOverloaded, exp_alerts: [] }
      - eval_time: 6m
        alertname: RecallmonStorageNotWritable
        exp_alerts:
          - exp_labels: { severity: critical, instance: 'a:1' }
            exp_annotations:
              summary: recallmon cannot write its journal
              description: a:1 takes no events until it can.
              runbook_url: http://a:1/runbook#recallmonstoragenotwritable
              page_url: http://a:1/
      - eval_time: 10m
        alertname: RecallmonReloadFailed
        exp_alerts:
          - exp_labels: { severity: warning, instance: 'a:1' }
            exp_annotations:
              summary: recallmon could not reload its config
              description: a:1 runs on the old one, and may not start again with the new one.
              runbook_url: http://a:1/runbook#recallmonreloadfailed
              page_url: http://a:1/
      - eval_time: 25m
        alertname: RecallmonOverloaded
        exp_alerts:
          - exp_labels: { severity: warning, instance: 'a:1', code: '503' }
            exp_annotations:
              summary: recallmon cannot keep up with its input
              description: >-
                a:1 answers 503 to 0.50 requests a second. Their events are lost unless the senders try again.
              runbook_url: http://a:1/runbook#recallmonoverloaded
              page_url: http://a:1/

  - name: the webhook fails
    interval: 1m
    input_series:
      - { series: 'up{job="recallmon",instance="a:1"}', values: 1x12 }
      - { series: 'recallmon_webhook_failing{instance="a:1"}', values: 0 1x11 }
    alert_rule_test:
      - { eval_time: 10m, alertname: RecallmonWebhookFailing, exp_alerts: [] }
      - eval_time: 11m
        alertname: RecallmonWebhookFailing
        exp_alerts:
          - exp_labels: { severity: warning, instance: 'a:1' }
            exp_annotations:
              summary: recallmon cannot deliver its notifications
              description: a:1 keeps them, and tries again every minute.
              runbook_url: http://a:1/runbook#recallmonwebhookfailing
              page_url: http://a:1/

  - name: Kafka is unreachable, and then lacks a topic
    interval: 1m
    input_series:
      - { series: 'up{job="recallmon",instance="a:1"}', values: 1x240 }
      - { series: 'recallmon_kafka_connected{instance="a:1"}', values: 0x19 1x20 }
      - { series: 'recallmon_kafka_missing_topics{instance="a:1"}', values: 1x40 }
    alert_rule_test:
      - eval_time: 19m
        alertname: RecallmonKafkaUnreachable
        exp_alerts:
          - exp_labels: { severity: critical, instance: 'a:1' }
            exp_annotations:
              summary: recallmon cannot reach Kafka
              description: No broker answers a:1. It will catch up on what the topics still hold.
              runbook_url: http://a:1/runbook#recallmonkafkaunreachable
              page_url: http://a:1/
      - { eval_time: 19m, alertname: RecallmonKafkaPartitionUnavailable, exp_alerts: [] }
      - { eval_time: 35m, alertname: RecallmonKafkaUnreachable, exp_alerts: [] }
      - eval_time: 35m
        alertname: RecallmonKafkaPartitionUnavailable
        exp_alerts:
          - exp_labels: { severity: warning, instance: 'a:1' }
            exp_annotations:
              summary: A part of the Kafka input of recallmon cannot be read
              description: The brokers lack 1 of the topics in the config of a:1.
              runbook_url: http://a:1/runbook#recallmonkafkapartitionunavailable
              page_url: http://a:1/

  - name: a stall fires within 15 minutes, but neither one of 10 minutes nor an outage does
    interval: 1m
    input_series:
      - { series: 'recallmon_kafka_connected', values: 0x19 1x40 }
      - { series: 'recallmon_kafka_stalled_seconds{topic="t"}', values: 0+60x19 0x9 0+60x30 }
      - { series: 'recallmon_kafka_stalled_seconds{topic="slow"}', values: 0x19 0+60x10 0+60x10 0+60x10 }
    alert_rule_test:
      - { eval_time: 19m, alertname: RecallmonKafkaPartitionUnavailable, exp_alerts: [] }
      - { eval_time: 30m, alertname: RecallmonKafkaPartitionUnavailable, exp_alerts: [] }
      - { eval_time: 41m, alertname: RecallmonKafkaPartitionUnavailable, exp_alerts: [] }
      - eval_time: 42m
        alertname: RecallmonKafkaPartitionUnavailable
        exp_alerts:
          - exp_labels: { severity: warning, topic: t }
            exp_annotations:
              summary: A part of the Kafka input of recallmon cannot be read
              description: Reading "t" has been stalled for 12m 0s, so defaults and expiry are suspended. /v1/status has the cause.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonkafkapartitionunavailable
              page_url: http://127.0.0.1:10172/

  - name: a growing lag fires, and a backlog that shrinks does not
    interval: 1m
    input_series:
      - { series: 'recallmon_kafka_lag_records{topic="growing",partition="0"}', values: 20000+1000x30 }
      - { series: 'recallmon_kafka_lag_records{topic="growing",partition="1"}', values: NaN+0x30 }
      - { series: 'recallmon_kafka_lag_records{topic="shrinking",partition="0"}', values: 900000-1000x30 }
      - { series: 'recallmon_kafka_lag_records{topic="small",partition="0"}', values: 0+10x30 }
    alert_rule_test:
      - eval_time: 30m
        alertname: RecallmonOverloaded
        exp_alerts:
          - exp_labels: { severity: warning, topic: growing }
            exp_annotations:
              summary: recallmon cannot keep up with its input
              description: 50000 records of topic "growing" are unread, so its metrics are out of date.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonoverloaded
              page_url: http://127.0.0.1:10172/

  - name: records are lost before the first scrape, and a topic is replaced later
    interval: 1m
    input_series:
      - { series: 'recallmon_kafka_skipped_offsets_total{topic="t",partition="0"}', values: 500x140 }
      - { series: 'recallmon_kafka_restarts_total{topic="t",partition="0"}', values: 0x69 1x70 }
    alert_rule_test:
      - eval_time: 1m
        alertname: RecallmonKafkaRecordsLost
        exp_alerts:
          - exp_labels: { severity: warning, topic: t, cause: retention }
            exp_annotations:
              summary: Kafka deleted records that recallmon may have needed
              description: Retention removed about 500 offsets of "t" before they were read.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonkafkarecordslost
              page_url: http://127.0.0.1:10172/
      - { eval_time: 61m, alertname: RecallmonKafkaRecordsLost, exp_alerts: [] }
      - { eval_time: 69m, alertname: RecallmonKafkaRecordsLost, exp_alerts: [] }
      - eval_time: 70m
        alertname: RecallmonKafkaRecordsLost
        exp_alerts:
          - exp_labels: { severity: warning, topic: t, cause: topic_replaced }
            exp_annotations:
              summary: Kafka deleted records that recallmon may have needed
              description: Topic "t" was replaced, and 1 of its partitions are read again from the start.
              runbook_url: http://127.0.0.1:10172/runbook#recallmonkafkarecordslost
              page_url: http://127.0.0.1:10172/
      - { eval_time: 140m, alertname: RecallmonKafkaRecordsLost, exp_alerts: [] }

  # At 8m the former exporter's last scrape marks the shared series stale, although another exports by then.
  - name: collapses hold through a cluster's failover, which alerts nobody
    interval: 1m
    input_series:
      - { series: 'up{job="recallmon",instance="c",member="a"}', values: 1x4 0x1 1x13 }
      - { series: 'up{job="recallmon",instance="c",member="b"}', values: 1x20 }
      - { series: 'recallmon_build_info{job="recallmon",instance="c",member="b"}', values: 1x20 }
      - { series: 'recallmon_cluster_exporting{job="recallmon",instance="c",member="a"}', values: 1x4 stale _ 0x13 }
      - { series: 'recallmon_cluster_exporting{job="recallmon",instance="c",member="b"}', values: 0x6 1x13 }
      - { series: 'recallmon_cluster_complete{job="recallmon",instance="c",member="b"}', values: 1x4 0x2 1x12 }
      - series: 'recallmon_events_accepted_total{job="recallmon",instance="c",source="http"}'
        values: 0x4 stale _ 0 stale 0x11
      - series: 'recallmon_recall_collapsed{job="recallmon",instance="c",model="m",class="fraud"}'
        values: 1x4 stale _ 1 stale 1x5 0x5
      - series: >-
          recallmon_segment_recall_collapsed{job="recallmon",instance="c",model="other",class="fraud",dimension="d",segment="s"}
        values: 1x4 stale _ 1 stale 1x5 0x5
    alert_rule_test:
      - eval_time: 6m
        alertname: RecallmonRecallCollapsed
        exp_alerts: &held
          - exp_labels: { severity: critical, job: recallmon, instance: c, model: m, class: fraud }
            exp_annotations:
              summary: Recall of "fraud" in model "m" has collapsed
              description: Recall of "fraud" fell.
              runbook_url: http://c/runbook#recallmonrecallcollapsed
              page_url: http://c/#model=m
          - exp_labels: { severity: critical, job: recallmon, instance: c, model: other, class: fraud }
            exp_annotations:
              summary: Recall of "fraud" in model "other" has collapsed
              description: >-
                Recall of "fraud" has collapsed in a part of the traffic.
                The worst segment is where "d" is "s": recall there fell.
              runbook_url: http://c/runbook#recallmonrecallcollapsed
              page_url: http://c/#model=other
      - { eval_time: 8m, alertname: RecallmonRecallCollapsed, exp_alerts: *held }
      - { eval_time: 15m, alertname: RecallmonRecallCollapsed, exp_alerts: [] }
      - { eval_time: 6m, alertname: RecallmonDown, exp_alerts: [] }
      - { eval_time: 7m, alertname: RecallmonClusterDegraded, exp_alerts: [] }

  - name: one replica that is down makes a ticket, and all of them make one page
    interval: 1m
    input_series:
      - { series: 'up{job="recallmon",instance="c",member="a"}', values: 0x20 }
      - { series: 'up{job="recallmon",instance="c",member="b"}', values: 1x14 0x5 }
    alert_rule_test:
      - { eval_time: 10m, alertname: RecallmonDown, exp_alerts: [] }
      - eval_time: 10m
        alertname: RecallmonClusterDegraded
        exp_alerts:
          - exp_labels: { severity: warning, job: recallmon, instance: c, member: a }
            exp_annotations:
              summary: A recallmon cluster is degraded
              description: Scrapes of a fail. Other replicas of c answer.
              runbook_url: http://c/runbook#recallmonclusterdegraded
              page_url: http://c/
      - { eval_time: 17m, alertname: RecallmonClusterDegraded, exp_alerts: [] }
      - eval_time: 18m
        alertname: RecallmonDown
        exp_alerts:
          - exp_labels: { severity: critical, job: recallmon, instance: c }
            exp_annotations:
              summary: The metrics of recallmon cannot be scraped
              description: Scrapes of c fail, so a collapse would go unseen.
              runbook_url: http://c/runbook#recallmondown
              page_url: http://c/

  - name: a cluster has no exporter, then one, then two, and is incomplete at first
    interval: 1m
    input_series:
      - { series: 'up{job="recallmon",instance="c"}', values: 1x240 }
      - { series: 'recallmon_cluster_exporting{instance="c",member="a"}', values: 0x5 1x14 }
      - { series: 'recallmon_cluster_exporting{instance="c",member="b"}', values: 0x14 1x5 }
      - { series: 'recallmon_cluster_complete{instance="c",member="a"}', values: 0x5 1x14 }
      - { series: 'recallmon_cluster_complete{instance="c",member="b"}', values: 1x20 }
    alert_rule_test:
      - eval_time: 3m
        alertname: RecallmonDown
        exp_alerts:
          - exp_labels: { severity: critical, instance: c, cause: exporter_count }
            exp_annotations:
              summary: The metrics of recallmon cannot be scraped
              description: 0 replicas of c export them in place of one, so a collapse would go unseen.
              runbook_url: http://c/runbook#recallmondown
              page_url: http://c/
      - { eval_time: 14m, alertname: RecallmonDown, exp_alerts: [] }
      - eval_time: 18m
        alertname: RecallmonDown
        exp_alerts:
          - exp_labels: { severity: critical, instance: c, cause: exporter_count }
            exp_annotations:
              summary: The metrics of recallmon cannot be scraped
              description: 2 replicas of c export them in place of one, so a collapse would go unseen.
              runbook_url: http://c/runbook#recallmondown
              page_url: http://c/
      - eval_time: 5m
        alertname: RecallmonClusterDegraded
        exp_alerts:
          - exp_labels: { severity: warning, instance: c }
            exp_annotations:
              summary: A recallmon cluster is degraded
              description: A partition of c has no owner or is behind, so its cases are missing.
              runbook_url: http://c/runbook#recallmonclusterdegraded
              page_url: http://c/
      - { eval_time: 6m, alertname: RecallmonClusterDegraded, exp_alerts: [] }

  - name: a gap after an outage fires once, and old losses do not fire again on another replica
    interval: 1m
    input_series:
      - { series: 'up{job="recallmon",instance="c"}', values: 1x240 }
      - { series: 'recallmon_cluster_gaps_total{instance="c",member="a"}', values: 0x9 stale _x109 1x99 }
      - { series: 'recallmon_cluster_gaps_total{instance="c",member="b"}', values: _x200 1x19 }
      - { series: 'recallmon_kafka_skipped_offsets_total{member="a",topic="t",partition="0"}', values: 5x199 stale }
      - { series: 'recallmon_kafka_skipped_offsets_total{member="b",topic="t",partition="0"}', values: _x200 5x19 }
    alert_rule_test:
      - { eval_time: 65m, alertname: RecallmonKafkaRecordsLost, exp_alerts: [] }
      - eval_time: 120m
        alertname: RecallmonKafkaRecordsLost
        exp_alerts:
          - exp_labels: { severity: warning, instance: c, cause: internal_topic }
            exp_annotations:
              summary: Kafka deleted records that recallmon may have needed
              description: The metrics of c permanently lack some cases.
              runbook_url: http://c/runbook#recallmonkafkarecordslost
              page_url: http://c/
      - { eval_time: 205m, alertname: RecallmonKafkaRecordsLost, exp_alerts: [] }
