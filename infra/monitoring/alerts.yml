# Rules on a share also ask for a minimum of traffic, so that a quiet night raises none.
groups:
  - name: slatewise
    rules:
      - alert: RoleDown
        expr: >
          max by (job) (up{job=~"slatewise-.*"}) == 0
          or absent(up{job="slatewise-stream"})
          or absent(up{job="slatewise-serve"})
          or absent(up{job="slatewise-schedule"})
        for: 2m
        labels: { severity: page }
        annotations: { summary: "No replica of {{ $labels.job }} answers" }

      - alert: StreamBehind
        expr: max(slatewise_stream_lag_events) > 10000
        for: 10m
        labels: { severity: page }
        annotations: { summary: "Events wait in Kafka: add workers" }

      - alert: EventsExpired
        expr: max(slatewise_expired_events) > 0
        labels: { severity: page }
        annotations: { summary: "Kafka deleted {{ $value }} events before they were read: send them again" }

      - alert: FeedStopped
        expr: max by (topic) (slatewise_feed_stopped) > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The topic {{ $labels.topic }} has stopped getting events" }

      - alert: ListsNotLogged
        expr: >
          sum(increase(slatewise_stream_events_total{type="impression"}[15m])) == 0
          and sum(increase(slatewise_ranked_lists_total[15m])) > 100
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Lists are ranked, and no impression arrives: check what logs them" }

      - alert: StreamStale
        expr: histogram_quantile(0.99, sum by (le) (rate(slatewise_stream_freshness_seconds_bucket[5m]))) > 60
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Clicks take over a minute to reach rankings" }

      - alert: StreamCannotWrite
        expr: sum(increase(slatewise_stream_write_failures_total[5m])) > 0
        for: 5m
        labels: { severity: page }
        annotations: { summary: "Workers cannot write: check Redis and the home's disk" }

      - alert: ClicksNotJoining
        expr: >
          sum(increase(slatewise_stream_joined_clicks_total[1h]))
          / (sum(increase(slatewise_stream_events_total{type="click"}[1h])) > 100) < 0.5
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "Most clicks join no list: check their impression_id and user_id" }

      - alert: DeadLetters
        expr: >
          (sum by (reason) (increase(slatewise_dead_letters_total[15m])) > 10)
          > scalar(sum(increase(slatewise_stream_events_total[15m]))) / 100
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Over 1% of events are refused for their {{ $labels.reason }}" }

      - alert: RankingSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(slatewise_request_seconds_bucket[5m]))) > 0.2
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "One ranking in a hundred takes over 200 ms" }

      - alert: RankingFails
        expr: >
          sum(increase(slatewise_requests_total{status=~"5.."}[5m]))
          / (sum(increase(slatewise_requests_total[5m])) > 20) > 0.01
        for: 5m
        labels: { severity: page }
        annotations: { summary: "Over 1% of requests fail" }

      - alert: PostsRefused
        expr: >
          sum(increase(slatewise_web_requests_total{status!="200"}[15m]))
          / (sum(increase(slatewise_web_requests_total[15m])) > 100) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Over 5% of posts of events are refused; the console's Events page says why" }

      - alert: RankingDegraded
        expr: >
          sum(increase(slatewise_degraded_answers_total[5m]))
          / (sum(increase(slatewise_requests_total[5m])) > 20) > 0.05
        for: 5m
        labels: { severity: page }
        annotations: { summary: "Over 5% of answers lack the user's history: check the online store" }

      - alert: AnswersNotRecorded
        expr: sum(increase(slatewise_unrecorded_answers_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Records of answers are dropped: check that the servers reach Kafka" }

      - alert: ServerCannotRefresh
        expr: sum(increase(slatewise_refresh_failures_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "A server cannot load the newest model or catalogue" }

      - alert: RunFailed
        expr: max by (task) (slatewise_last_run{outcome=~"failed|abandoned"})
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The last {{ $labels.task }} run failed: see slatewise status" }

      - alert: MaterializationStopped
        expr: min(slatewise_last_run_age_seconds{task="materialize"}) > 3600
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "No materialization has ended for an hour" }

      - alert: ModelOld
        expr: max(slatewise_model_age_seconds) > 3 * 86400
        labels: { severity: warning }
        annotations: { summary: "The serving model is over three days old" }

      - record: slatewise:top_click_rate:predicted
        expr: sum(rate(slatewise_predicted_clicks_total[1h])) / sum(rate(slatewise_ranked_lists_total[1h]))

      - record: slatewise:top_click_rate:actual
        expr: >
          sum(rate(slatewise_stream_top_clicks_total[1h]))
          / sum(rate(slatewise_stream_events_total{type="impression"}[1h]))

      - alert: ClicksUnlikePredictions
        expr: >
          abs(ln(slatewise:top_click_rate:actual / slatewise:top_click_rate:predicted)) > ln(vector(1.5))
          and sum(increase(slatewise_predicted_clicks_total[1h])) > 100
        for: 1h
        labels: { severity: warning }
        annotations: { summary: "Clicks on the top slot are off the prediction by a factor above 1.5" }
