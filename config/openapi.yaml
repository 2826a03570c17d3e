openapi: 3.1.0
info:
  title: recallmon
  version: 0.1.0
  license: { name: MIT OR Apache-2.0, identifier: MIT OR Apache-2.0 }
  description: >-
    Takes a classifier's predictions and their outcomes, and reports its recall. A token is needed only where one is
    set; beyond loopback, writing is refused until one is. Later versions may add fields to any answer. The page
    at `/`, and what it loads from `/page/`, are no part of the API. An unknown query parameter gets 400.
servers:
  - url: http://127.0.0.1:10172

paths:
  /v1/events:
    post:
      operationId: sendEvents
      summary: Send predictions, outcomes or both
      description: >-
        An accepted record is on disk, and the next scrape shows it. A bad record is rejected alone. The body is read
        as JSON unless its type is CSV or TSV. It may be compressed with gzip or zstd, and may hold 16 MiB once
        decompressed.
      security: [{ writeToken: [] }, { loggerToken: [] }, {}]
      parameters:
        - name: source
          in: query
          description: The sender's name. It selects a `[source.NAME]` table, and is watched for stalls on its own.
          schema: { type: string, pattern: "^[A-Za-z0-9._-]{1,249}$", default: http }
        - name: retract
          in: query
          description: >-
            Withdraws the events, as if they had never been sent. `all` also withdraws the copies that other requests
            sent. It needs the write token.
          schema: { type: string, enum: ["false", "true", all], default: "false" }
        - name: Idempotency-Key
          in: header
          description: Makes a retry count once. Records with an id and a time do so without it.
          schema: { type: string }
        - name: Recallmon-Dropped
          in: header
          description: How many events the sender has lost since its previous request. Above 0, the body may be empty.
          schema: { type: integer, minimum: 0, maximum: 4294967295, default: 0 }
      requestBody:
        required: true
        content:
          application/json:
            schema:
              oneOf:
                - $ref: "#/components/schemas/Event"
                - { type: array, items: { $ref: "#/components/schemas/Event" } }
            examples:
              prediction:
                value: { id: tx-1, model: fraud, score: 0.93, country: KR }
              outcome:
                value: { id: tx-1, model: fraud, outcome: fraud }
              pairs:
                value: [{ prediction: legit, outcome: fraud }, { score: 0.02, outcome: legit }]
          application/x-ndjson:
            schema: { type: string, description: An event on each line. }
            examples:
              lines:
                value: |
                  {"id": "tx-2", "score": 0.12, "country": "BR"}
                  {"id": "tx-2", "outcome": "legit"}
          text/csv:
            schema: { type: string, description: "A header of field names, then an event on each line." }
            examples:
              rows:
                value: |
                  id,score,outcome
                  tx-3,0.71,fraud
      responses:
        "200":
          description: Stored. Some records may have been rejected.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Receipt" }
        "400":
          description: Every record was rejected, or the request itself could not be read.
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/Receipt"
                  - $ref: "#/components/schemas/Refusal"
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "408": { $ref: "#/components/responses/Refused", description: The body came too slowly. }
        "413": { $ref: "#/components/responses/Refused", description: The body is over 16 MiB. }
        "415": { $ref: "#/components/responses/Refused", description: The Content-Encoding is not gzip or zstd. }
        "422": { $ref: "#/components/responses/Refused", description: The Idempotency-Key came with another body. }
        "429": { $ref: "#/components/responses/TryAgain", description: Too much is being sent at once. }
        "503":
          $ref: "#/components/responses/TryAgain"
          description: >-
            The disk cannot be written, the state is at `memory_limit`, or the daemon is stopping. In a cluster, also if
            Kafka has not acknowledged the events, which it may still store.

  /v1/accept:
    post:
      operationId: acceptLevel
      summary: Accept a collapsed recall as the new baseline
      description: Ends the collapse of the class, in the model and all its segments, or in the one segment named.
      security: [{ writeToken: [] }, {}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [model, class]
              additionalProperties: false
              dependentRequired: { dimension: [segment], segment: [dimension] }
              properties:
                model: { type: string }
                class: { type: [string, number] }
                dimension: { type: string }
                segment: { type: string }
            examples:
              model:
                value: { model: fraud, class: fraud }
              segment:
                value: { model: fraud, class: fraud, dimension: country, segment: BR }
      responses:
        "200":
          description: Stored.
          content:
            application/json:
              schema:
                type: object
                required: [accepted, collapses]
                properties:
                  accepted: { type: integer, description: How many collapses this ended. }
                  collapses:
                    type: array
                    description: Those collapses as they were, of the model and of each segment.
                    items: { $ref: "#/components/schemas/Collapse" }
        "400": { $ref: "#/components/responses/Refused", description: The body does not fit the schema. }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Refused", description: There is no such model or class. }
        "409": { $ref: "#/components/responses/Refused", description: Nothing is collapsed there. }
        "413": { $ref: "#/components/responses/Refused", description: The body is too long. }
        "503": { $ref: "#/components/responses/TryAgain", description: The write-ahead log cannot be written. }

  /v1/status:
    get:
      operationId: getStatus
      summary: Every model's measures, and the daemon's health
      security: &read [{ readToken: [] }, {}]
      parameters: &model
        - name: model
          in: query
          description: Report on this model only.
          schema: { type: string }
      responses:
        "200":
          description: The state at this moment.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Status" }
        "400": { $ref: "#/components/responses/UnknownParameter" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Refused", description: There is no such model. }

  /v1/query:
    get:
      operationId: queryHistory
      summary: Confusion counts and measures, by period of prediction time
      security: *read
      parameters:
        - { name: model, in: query, description: Required if there are several., schema: { type: string } }
        - name: from
          in: query
          description: A time as in an event, `now` or `now-7d`. By default, the first day with pairs.
          schema: { type: string }
        - { name: to, in: query, description: "The end, which is excluded. By default, now.", schema: { type: string } }
        - { name: step, in: query, description: "Such as `1d`. By default, one period.", schema: { type: string } }
        - name: where
          in: query
          description: "`FIELD:VALUE`. A pair must match every field, and any of the values of one field."
          schema: { type: array, maxItems: 100, items: { type: string } }
        - name: round
          in: query
          description: Widen the periods to the stored resolution.
          schema: { type: boolean, default: false }
        - { name: format, in: query, schema: { type: string, enum: [json, csv, table], default: json } }
      responses:
        "200":
          description: Every period, also the empty ones.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Timeline" }
            text/csv:
              schema: { type: string }
            text/plain:
              schema: { type: string }
        "400":
          $ref: "#/components/responses/Refused"
          description: A parameter is invalid, or a period is finer than the stored resolution.
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Refused", description: There is no such model. }
        "500": { $ref: "#/components/responses/Refused", description: A history file is missing or damaged. }

  /v1/explain:
    get:
      operationId: explainDrop
      summary: The slices that explain a drop in recall
      description: Compares a period of prediction time with the time before it. Without `since`, it gives the causes in the status.
      security: *read
      parameters:
        - { name: model, in: query, description: It is required with `since` if there are several., schema: { type: string } }
        - { name: since, in: query, description: "A date, a timestamp, or `now-7d`.", schema: { type: string } }
        - { name: until, in: query, description: "The end of the period, exclusive.", schema: { type: string } }
      responses:
        "200":
          description: The causes, best first. The list is empty if no slice explains the drop.
          content:
            application/json:
              schema:
                type: object
                required: [root_causes, explanations]
                properties:
                  root_causes: { type: array, items: { $ref: "#/components/schemas/RootCause" } }
                  explanations: { type: array, items: { $ref: "#/components/schemas/Explanation" } }
        "400": { $ref: "#/components/responses/Refused", description: A parameter is invalid. }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Refused", description: There is no such model. }

  /metrics:
    get:
      operationId: getMetrics
      summary: The metrics for Prometheus
      security: *read
      parameters: *model
      responses:
        "200":
          description: Prometheus's text format. Undefined is `NaN`.
          content:
            text/plain:
              schema: { type: string }
        "400": { $ref: "#/components/responses/UnknownParameter" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/Refused", description: There is no such model. }

  /runbook:
    get:
      operationId: getRunbook
      summary: The response to each alert
      responses:
        "200":
          description: A page with an anchor for each alert, which is its name in lower case.
          content:
            text/html:
              schema: { type: string }
        "400": { $ref: "#/components/responses/UnknownParameter" }

  /-/healthy:
    get:
      operationId: getHealth
      summary: Whether the process answers
      responses:
        "200":
          description: It does, also while it loads its stored state.
          content:
            text/plain:
              schema: { type: string }
        "400": { $ref: "#/components/responses/UnknownParameter" }

  /-/ready:
    get:
      operationId: getReadiness
      summary: Whether the stored state is loaded
      responses:
        "200":
          description: It is. A single daemon does not wait for Kafka.
          content:
            text/plain:
              schema: { type: string }
        "400": { $ref: "#/components/responses/UnknownParameter" }
        "503": { $ref: "#/components/responses/TryAgain", description: It is still being loaded. }

components:
  securitySchemes:
    readToken: { type: http, scheme: bearer, description: "`RECALLMON_READ_TOKEN` or `access.read_token_file`." }
    writeToken: { type: http, scheme: bearer, description: "`RECALLMON_WRITE_TOKEN` or `access.write_token_file`." }
    loggerToken:
      type: http
      scheme: basic
      description: >-
        Any user name, with `RECALLMON_LOGGER_TOKEN` or `access.logger_token_file` as the password. It permits only the
        binary-mode CloudEvents of KServe's and Seldon's loggers.

  responses:
    Refused:
      description: Nothing was stored.
      content: &refusal
        application/json:
          schema: { $ref: "#/components/schemas/Refusal" }
    UnknownParameter:
      description: The query has a parameter that this route does not take.
      content: *refusal
    Unauthorized:
      description: The token is missing or wrong.
      content: *refusal
    Forbidden:
      description: >-
        The Host or Origin is not allowed, writing from beyond loopback has no token set, or the logger token does not
        permit the request.
      content: *refusal
    TryAgain:
      description: Nothing was stored; send it again.
      headers:
        Retry-After:
          description: Seconds to wait.
          schema: { type: integer }
      content: *refusal

  schemas:
    Event:
      type: object
      description: >-
        A prediction, an outcome or both, under the default names; `fields` in the config can name others. Configured
        segments are read from further fields, and the rest is ignored.
      properties:
        id: { type: [string, number], description: The join key. Not needed when one event has a prediction and an outcome. }
        model: { type: string, description: "By default the source's model, the only configured one, or `default`." }
        time:
          type: [string, number]
          description: >-
            RFC 3339, or epoch seconds, milliseconds, microseconds or nanoseconds. For an outcome, when it became
            known. By default, the time of arrival.
        prediction: { type: [string, number, boolean], description: "The predicted class, which overrides the score." }
        score: { type: number, description: The positive class's score. }
        outcome: { type: [string, number, boolean, "null"], description: "The ground truth class, or null if not known yet." }
        model_version: { type: [string, number], description: A segment that needs no config. }
        sample_weight: { type: number, default: 1 }
        value: { type: number, description: "The case's monetary value. Read only if `fields` maps it." }
        censored: { type: boolean, description: "The action taken hides the ground truth, so it is never defaulted." }

    Receipt:
      type: object
      required: [accepted, rejected, errors]
      properties:
        accepted: { type: integer }
        rejected: { type: integer }
        errors:
          type: array
          description: The first 100 rejections.
          items:
            type: object
            required: [line, reason, code]
            properties:
              line: { type: integer, description: "The line, or the position in an array, from 1." }
              reason: { type: string }
              code: { $ref: "#/components/schemas/RejectionCode" }
        warnings:
          description: The first 100 accepted records whose `score` or `value` was unreadable. Absent if there are none.
          $ref: "#/components/schemas/Receipt/properties/errors"
        retraction:
          type: object
          description: What became of the accepted events. Present only with `retract`.
          required: [withdrawn, not_withdrawn]
          properties:
            withdrawn: { type: integer }
            not_withdrawn:
              type: array
              items:
                type: object
                required: [code, count, reason, ids]
                properties:
                  code: { type: string, enum: [other_copies, already_retracted, not_found, expired, missing_id] }
                  count: { type: integer }
                  reason: { type: string }
                  ids: { type: array, items: { type: string }, description: Up to 5 of their ids. Empty in a cluster. }

    RejectionCode:
      type: string
      enum:
        - syntax
        - encoding
        - limit
        - missing_field
        - ambiguous_field
        - bad_field
        - unknown_model
        - unknown_label
        - bad_score
        - bad_time
        - future_time

    Refusal:
      type: object
      required: [error]
      properties:
        error: { type: string }

    Measure:
      type: [number, "null"]
      description: Null when it is undefined, which is not 0.
    Reasons:
      type: object
      description: Why each of the measures beside it that is null is undefined.
      additionalProperties: { type: string }
    ReasonCodes:
      type: object
      description: The stable code of each reason in `undefined`, under the same key. Absent if there are none.
      additionalProperties:
        type: string
        enum:
          - empty_window
          - no_actual_positives
          - no_actual_negatives
          - never_predicted
          - undefined_recall
          - no_variance
          - no_events
          - no_baseline
          - no_scores
          - not_probabilities
          - uncalibrated
          - stratified_sample
          - reused_ids
          - ambiguous_scores
          - confidence_scores
          - unreadable_scores
          - selective_labels
    Time: { type: string, format: date-time }
    OptionalTime: { type: [string, "null"], format: date-time }

    Explanation:
      type: object
      description: One search, with the measures of the whole class.
      required: [model, class, trigger, since, until, result, description, recall_before, recall_after]
      properties:
        model: { type: string }
        class: { type: string }
        trigger: &trigger { enum: [request, collapse, scan] }
        since: { $ref: "#/components/schemas/Time" }
        until: { $ref: "#/components/schemas/OptionalTime" }
        result: { enum: [found, no_slice, too_few_cases, no_fields] }
        description: { type: string }
        recall_before: { $ref: "#/components/schemas/Measure" }
        recall_after: { $ref: "#/components/schemas/Measure" }
        support_before: { type: number }
        support_after: { type: number }

    RootCause:
      type: object
      required: [model, class, conditions, slice, description, recall_before, recall_after, share, onset]
      properties:
        model: { type: string }
        class: { type: string }
        trigger: *trigger
        since: { $ref: "#/components/schemas/Time" }
        until: { $ref: "#/components/schemas/OptionalTime" }
        conditions:
          type: array
          items:
            type: object
            required: [field]
            properties:
              field: { type: string }
              equals: { type: string }
              missing: { const: true }
              above: { type: number }
              at_most: { type: number }
        slice: { type: string, description: The conditions as text. }
        description: { type: string }
        recall_before: { $ref: "#/components/schemas/Measure" }
        recall_after: { $ref: "#/components/schemas/Measure" }
        support_before: { type: number }
        support_after: { type: number }
        extra_false_negatives: { type: number }
        share: { type: number, description: "Of the class's extra false negatives, from 0 to 1." }
        onset: { $ref: "#/components/schemas/Time" }
        ongoing: { type: boolean }
        timeline:
          type: array
          items:
            type: object
            properties:
              start: { $ref: "#/components/schemas/Time" }
              end: { $ref: "#/components/schemas/Time" }
              true_positives: { type: number }
              false_negatives: { type: number }
              other_true_positives: { type: number }
              other_false_negatives: { type: number }
        missed_ids: { type: array, items: { type: string } }

    Status:
      type: object
      required: [version, now, models, collapses, segment_collapses, progress, health, sources, feeds, kafka]
      properties:
        version: { type: string }
        now: { $ref: "#/components/schemas/Time" }
        models: { type: array, items: { $ref: "#/components/schemas/Model" } }
        omitted:
          type: object
          description: How many parts this reply omits to stay within `max_series`.
          required: [models, segments, confusion_cells]
          properties:
            models: { type: integer }
            segments: { type: integer }
            confusion_cells: { type: integer }
        collapses: { type: array, items: { $ref: "#/components/schemas/Collapse" } }
        segment_collapses: { type: array, items: { $ref: "#/components/schemas/Collapse" } }
        root_causes: { type: array, items: { $ref: "#/components/schemas/RootCause" } }
        explanations: { type: array, items: { $ref: "#/components/schemas/Explanation" } }
        progress: { $ref: "#/components/schemas/OptionalTime", description: The watermark. The inputs are read up to this time. }
        health:
          type: object
          required: [storage_error, reload_error, state_bytes, memory_limit_bytes, disk_bytes]
          properties:
            storage_error: { type: [string, "null"] }
            reload_error: { type: [string, "null"] }
            webhook_error: { type: [string, "null"] }
            pending_notifications: { type: integer }
            state_bytes: { type: integer }
            memory_limit_bytes: { type: integer }
            disk_bytes: { type: integer }
            pull_sources:
              type: object
              description: The sources with `path` or `command`, by name. In a cluster, only the leader lists them.
              additionalProperties:
                type: object
                required: [error, last_success, running_since, failed_runs, pending_files]
                properties:
                  error: { type: [string, "null"], description: Why the last run failed. }
                  last_success: { $ref: "#/components/schemas/OptionalTime" }
                  running_since: { $ref: "#/components/schemas/OptionalTime" }
                  failed_runs: { type: integer }
                  pending_files: { type: integer }
        sources:
          type: object
          description: Records by the name of their source.
          additionalProperties:
            type: object
            required: [accepted, rejected]
            properties:
              accepted: { type: integer }
              rejected: { type: object, description: By code., additionalProperties: { type: integer } }
              dropped: { type: integer, description: Events that senders reported as lost. Absent if there are none. }
        feeds:
          type: array
          description: The sources that are watched for stalls.
          items:
            type: object
            required: [source, stalled, last_outcome, expected_gap_seconds]
            properties:
              source: { type: string }
              stalled: { type: boolean }
              last_outcome: { $ref: "#/components/schemas/OptionalTime" }
              expected_gap_seconds: { type: [number, "null"] }
        kafka:
          type: [object, "null"]
          required: [connected, error, missing_topics, topics, partitions]
          properties:
            connected: { type: boolean }
            error: { type: [string, "null"] }
            missing_topics: { type: array, items: { type: string } }
            topics:
              type: array
              items:
                type: object
                required: [topic, stalled_seconds, stall_cause]
                properties:
                  topic: { type: string }
                  stalled_seconds: { type: integer }
                  stall_cause: { type: [string, "null"] }
            partitions:
              type: array
              items:
                type: object
                required: [topic, partition, lag]
                properties:
                  topic: { type: string }
                  partition: { type: integer }
                  lag: { type: [integer, "null"] }
        refused_writes:
          type: array
          description: The refused requests to `POST /v1/events` since the daemon started, by HTTP status.
          items:
            type: object
            required: [status, count, last_time, last_error]
            properties:
              status: { type: integer }
              count: { type: integer }
              last_time: { $ref: "#/components/schemas/Time" }
              last_error: { type: string }
        recent_rejections:
          type: array
          items:
            type: object
            required: [time, source, position, reason, cause]
            properties:
              time: { $ref: "#/components/schemas/Time" }
              source: { type: string }
              position: { type: string }
              reason: { $ref: "#/components/schemas/RejectionCode" }
              cause: { type: string }

    Model:
      type: object
      required: [model, status, summary, classes, positive, join, alarm, labels, lead_window, windows, segments]
      properties:
        model: { type: string }
        status:
          type: string
          enum: [collapsed, segment_collapsed, labels_stopped, warning, unjudged, healthy, empty]
        summary: { type: string, description: The model's state in a sentence. }
        summary_code:
          type: string
          description: The stable code of `summary`.
          enum:
            - reused_ids
            - collapsed
            - segment_collapsed
            - no_events
            - id_mismatch
            - outcomes_stalled
            - predictions_stalled
            - inverted_scores
            - low_recall
            - predicted_rate_changed
            - recall_undefined
            - recovered
            - collapse_accepted
            - no_baseline
            - healthy
        notices:
          type: array
          description: Findings that affect the interpretation of the measures.
          items:
            type: object
            required: [code, message]
            properties:
              code:
                type: string
                enum: [reused_ids, ambiguous_scores, inverted_scores, selective_labels, confidence_scores, unreadable_scores]
              message: { type: string }
        label_policy: { type: [string, "null"], description: "`sampled` or `complete`; null if it is not set." }
        classes: { type: array, items: { type: string } }
        positive: { type: [string, "null"] }
        join: { type: object, description: "How many cases joined, wait, came too late or matched nothing." }
        alarm:
          type: object
          description: Each class's baseline, collapse and predicted rate.
          properties:
            classes:
              type: array
              items:
                type: object
                required: [class, unjudged, unjudged_code]
                properties:
                  class: { type: string }
                  unjudged: { type: [string, "null"], description: "Why the class has no baseline; null if it has one." }
                  unjudged_code:
                    type: [string, "null"]
                    description: The stable code of `unjudged`.
                    enum: [few_cases, few_hits, hits_unlabelled, unsettled, null]
                  baseline_source: { type: [string, "null"], enum: [learned, reference, null] }
                  dip: { type: [object, "null"], description: "A drop that the stream's history explains, with a collapse's keys." }
                  pages: { type: boolean, description: "A collapse of the class pages; otherwise it opens a ticket." }
            sensitivity: { type: string, enum: [low, medium, high] }
            pages_by_sensitivity:
              type: [object, "null"]
              description: In `eval`, the pages that each sensitivity raises on the log.
        labels: { type: object, description: "The labels' coverage and delay, and a suggested horizon." }
        lead_window: { type: string, description: The window to read first. }
        windows: { type: array, items: { $ref: "#/components/schemas/Window" } }
        segments:
          type: array
          items:
            type: object
            required: [dimension, segment, windows]
            properties:
              dimension: { type: string }
              segment: { type: string }
              windows: { type: array, items: { $ref: "#/components/schemas/Window" } }

    Window:
      type: object
      required: [window, provisional, pairs, confusion, classes, accuracy, balanced_accuracy, gmean, mcc, undefined]
      properties:
        window: { type: string }
        provisional: { type: [string, "null"], description: "Why its measures may be biased; null if they are not." }
        provisional_code:
          type: [string, "null"]
          description: The stable code of `provisional`.
          enum: [uneven_delays, default_pending, default_held, incomplete, null]
        notice: { type: [object, "null"], description: "The `code` and `message` of a reason that needs action." }
        weighted_by_coverage: { type: boolean, description: Its ratios are weighted by inverse label coverage. }
        coverage: { type: [array, "null"], description: "By predicted class, where it affects a measure." }
        readings: { type: [object, "null"], description: "Its measures under each `label_policy`, if one is needed." }
        pairs: { type: number }
        confusion:
          type: [array, "null"]
          description: The cells that are not empty. Null if they are omitted to stay within `max_series`.
          items:
            type: object
            required: [actual, predicted, weight]
            properties:
              actual: { type: string }
              predicted: { type: string }
              weight: { type: number }
        classes:
          type: array
          description: Each class against the rest.
          items:
            type: object
            required: [class, support, recall, specificity, false_positive_ratio, precision, f1, prevalence, undefined]
            properties:
              class: { type: string }
              support: { type: number }
              recall: { $ref: "#/components/schemas/Measure" }
              specificity: { $ref: "#/components/schemas/Measure" }
              false_positive_ratio: { $ref: "#/components/schemas/Measure" }
              precision: { $ref: "#/components/schemas/Measure" }
              f1: { $ref: "#/components/schemas/Measure" }
              prevalence: { $ref: "#/components/schemas/Measure" }
              undefined: { $ref: "#/components/schemas/Reasons" }
              undefined_codes: { $ref: "#/components/schemas/ReasonCodes" }
        accuracy: { $ref: "#/components/schemas/Measure" }
        balanced_accuracy: { $ref: "#/components/schemas/Measure" }
        gmean: { $ref: "#/components/schemas/Measure" }
        mcc: { $ref: "#/components/schemas/Measure" }
        undefined: { $ref: "#/components/schemas/Reasons" }
        undefined_codes: { $ref: "#/components/schemas/ReasonCodes" }

    Timeline:
      type: object
      required: [model, resolution_seconds, timeline]
      properties:
        model: { type: string }
        resolution_seconds: { type: number, description: The width of the stored buckets at `from`. }
        timeline:
          type: array
          items:
            type: object
            required: [start, end, pairs, confusion, classes, mature, settled, incomplete, incomplete_code]
            properties:
              start: { $ref: "#/components/schemas/Time" }
              end: { $ref: "#/components/schemas/Time" }
              pairs: { type: number }
              confusion: { $ref: "#/components/schemas/Window/properties/confusion" }
              classes: { $ref: "#/components/schemas/Window/properties/classes" }
              mature: { type: boolean, description: Nearly all of its labels have arrived. }
              settled: { type: boolean, description: The horizon of all its predictions has elapsed. }
              incomplete: { type: [string, "null"], description: "Why pairs may be missing; null if none is." }
              incomplete_code:
                type: [string, "null"]
                enum: [expired, before_upgrade, field_not_declared, segment_overflow, null]

    Collapse:
      type: object
      required: [model, class, onset, fired_at, cleared_at, accepted, support, baseline, recall, undefined]
      properties:
        model: { type: string }
        class: { type: string }
        dimension: { type: string, description: Only for a segment. }
        segment: { type: string }
        onset: { $ref: "#/components/schemas/Time", description: A prediction time. }
        fired_at: { $ref: "#/components/schemas/Time" }
        cleared_at: { $ref: "#/components/schemas/OptionalTime", description: Null while it lasts. }
        accepted: { type: boolean }
        support: { type: number, description: Labelled cases since the onset. }
        baseline: { $ref: "#/components/schemas/Measure" }
        recall: { $ref: "#/components/schemas/Measure", description: Since the onset. }
        undefined: { $ref: "#/components/schemas/Reasons" }
        undefined_codes: { $ref: "#/components/schemas/ReasonCodes" }
