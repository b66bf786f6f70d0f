# Tests of the chart's alerts, for `promtool test rules`. Samples are a minute apart, and the clock starts at 0.
# Each case lists every alert that is firing, so it also shows that the other alerts are silent.
rule_files: [../deploy/chart/monitoring/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a healthy installation, with the odd hiccup, never alerts
    interval: 1m
    input_series:
      - &up {series: 'up{job="trimtab", pod="a"}', values: 1+0x180}
      - {series: 'up{job="trimtab", pod="b"}', values: 1+0x180}
      - {series: 'trimtab_leader{job="trimtab", pod="a"}', values: 1+0x180}
      - {series: 'trimtab_leader{job="trimtab", pod="b"}', values: 0+0x180}
      - {series: 'trimtab_admissions_total{job="trimtab", outcome="patched"}', values: 0+60x180}
      - {series: 'trimtab_admissions_total{job="trimtab", outcome="malformed"}', values: 0+1x180}
      - {series: 'trimtab_admissions_total{job="trimtab", outcome="shed"}', values: 0+0x30 40+0x149}
      - {series: 'apiserver_admission_webhook_fail_open_count{name="other.example.com"}', values: 0+9x180}
      - {series: 'trimtab_repairs_total{job="trimtab", reconciler="keys", outcome="written"}', values: 0+9x180}
      - {series: 'trimtab_repairs_total{job="trimtab", reconciler="keys", outcome="stale"}', values: 0+3x180}
      - {series: 'trimtab_repairs_total{job="trimtab", reconciler="keys", outcome="unavailable"}', values: 0+1x180}
      - {series: 'trimtab_repairs_total{job="trimtab", reconciler="keys", outcome="refused"}', values: 0+0x30 5+0x149}
      - {series: 'trimtab_errors_total{job="trimtab", source="watch"}', values: 0+0x29 4+0x29 8+0x29 12+0x90}
      - {series: 'trimtab_cache_age_seconds{job="trimtab", resource="pods"}', values: 29+0x59 60+60x9 29+0x110}
      - {series: 'trimtab_certificate_expiry_timestamp_seconds{job="trimtab"}', values: 2592000+0x180}
      - {series: 'trimtab_policies{job="trimtab", state="ready"}', values: 3+0x180}
      - {series: 'trimtab_policies{job="trimtab", state="stalled"}', values: 0+0x59 1+0x9 0+0x110}
    promql_expr_test:
      - &never {expr: 'count_over_time(ALERTS{alertstate="firing"}[3h])', eval_time: 3h, exp_samples: []}

  - name: a rolling restart never alerts, even with a scrape that finds no replica and no leader
    interval: 1m
    input_series:
      - {series: 'up{job="trimtab", pod="a"}', values: 1+0x59 0 stale}
      - {series: 'up{job="trimtab", pod="b"}', values: 1+0x61 0 stale}
      - {series: 'up{job="trimtab", pod="c"}', values: _x60 0 1 0 1+0x117}
      - {series: 'up{job="trimtab", pod="d"}', values: _x62 0 1+0x117}
      - {series: 'trimtab_leader{job="trimtab", pod="a"}', values: 1+0x59 stale}
      - {series: 'trimtab_leader{job="trimtab", pod="b"}', values: 0+0x60 1 stale}
      - {series: 'trimtab_leader{job="trimtab", pod="c"}', values: _x61 0 stale 0 1+0x116}
      - {series: 'trimtab_leader{job="trimtab", pod="d"}', values: _x63 0+0x117}
      - {series: 'trimtab_certificate_expiry_timestamp_seconds{job="trimtab", pod="c"}', values: _x61 0 31536000+0x118}
      - {series: 'trimtab_errors_total{job="trimtab", pod="a", source="lease"}', values: 7+0x59 stale}
      - {series: 'trimtab_errors_total{job="trimtab", pod="c", source="lease"}', values: _x61 0 1+0x118}
      - {series: 'apiserver_admission_webhook_fail_open_count{name="defaults.trimtab.dev"}', values: 0+0x59 1 2 3+0x118}
    promql_expr_test: [*never]

  - name: every scrape fails
    interval: 1m
    input_series:
      - {series: 'up{job="trimtab", pod="a"}', values: 0+0x20}
      - {series: 'up{job="other"}', values: 1+0x20}
    promql_expr_test: &down
      - expr: &firing sum without (alertstate, job) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="TrimtabDown", severity="warning"}', value: 1}]

  - name: there are no pods to scrape
    interval: 1m
    promql_expr_test: *down

  - name: one replica is enough
    interval: 1m
    input_series: [*up, {series: 'up{job="trimtab", pod="b"}', values: 0+0x180}]
    promql_expr_test: [*never]

  - name: nobody leads
    interval: 1m
    input_series:
      - *up
      - {series: 'trimtab_leader{job="trimtab", pod="a"}', values: 0+0x20}
      - {series: 'trimtab_leader{job="trimtab", pod="b"}', values: 0+0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="TrimtabNoLeader", severity="warning"}', value: 1}]

  - name: the API server cannot call the webhook
    interval: 1m
    input_series:
      - *up
      - {series: 'apiserver_admission_webhook_fail_open_count{name="defaults-2.trimtab.dev"}', values: 0+1x40}
    promql_expr_test: &missed
      - expr: *firing
        eval_time: 40m
        exp_samples: [{labels: '{alertname="TrimtabAdmissionsMissed", severity="warning"}', value: 1}]

  - name: admissions are shed, and the API server is not scraped
    interval: 1m
    input_series: [*up, {series: 'trimtab_admissions_total{job="trimtab", outcome="shed"}', values: 0+1x40}]
    promql_expr_test: *missed

  - name: one watch of one replica is silent
    interval: 1m
    input_series:
      - *up
      - {series: 'trimtab_cache_age_seconds{job="trimtab", pod="a", resource="pods"}', values: 0+60x25}
      - {series: 'trimtab_cache_age_seconds{job="trimtab", pod="b", resource="pods"}', values: 9+0x25}
      - {series: 'trimtab_cache_age_seconds{job="trimtab", pod="a", resource="nodes"}', values: 9+0x25}
    promql_expr_test:
      - expr: *firing
        eval_time: 25m
        exp_samples: [{labels: '{alertname="TrimtabCacheStale", severity="warning", resource="pods"}', value: 1}]

  - name: some repairs are turned down, as seldom as every 20 minutes, or none gets through
    interval: 1m
    input_series:
      - *up
      - {series: 'trimtab_repairs_total{job="trimtab", reconciler="keys", outcome="written"}', values: 0+9x70}
      - {series: 'trimtab_repairs_total{job="trimtab", reconciler="keys", outcome="forbidden"}', values: 0+1x70}
      - {series: 'trimtab_repairs_total{job="trimtab", reconciler="keys", outcome="refused"}', values: 0 1+0x19 2+0x19 3+0x19 4+0x9}
      - {series: 'trimtab_repairs_total{job="trimtab", reconciler="budgets", outcome="written"}', values: 5+0x70}
      - {series: 'trimtab_repairs_total{job="trimtab", reconciler="budgets", outcome="unavailable"}', values: 0+1x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="TrimtabRepairsFailing", severity="warning", reconciler="keys", outcome="forbidden"}', value: 1}
          - {labels: '{alertname="TrimtabRepairsFailing", severity="warning", reconciler="keys", outcome="refused"}', value: 1}
          - {labels: '{alertname="TrimtabRepairsFailing", severity="warning", reconciler="budgets", outcome="unavailable"}', value: 1}

  - name: one source keeps failing
    interval: 1m
    input_series:
      - *up
      - {series: 'trimtab_errors_total{job="trimtab", source="registration"}', values: 0+1x70}
      - {series: 'trimtab_errors_total{job="trimtab", source="watch"}', values: 4+0x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 70m
        exp_samples: [{labels: '{alertname="TrimtabErrorsPersist", severity="warning", source="registration"}', value: 1}]

  - name: one replica's certificate has six days left
    interval: 1m
    input_series:
      - *up
      - {series: 'trimtab_certificate_expiry_timestamp_seconds{job="trimtab", pod="a"}', values: 518400+0x70}
      - {series: 'trimtab_certificate_expiry_timestamp_seconds{job="trimtab", pod="b"}', values: 31536000+0x70}
    promql_expr_test: &expiring
      - expr: *firing
        eval_time: 70m
        exp_samples: [{labels: '{alertname="TrimtabCertificateExpiring", severity="warning"}', value: 1}]

  - name: a certificate comes within a week of its end as time passes
    interval: 1m
    input_series: [*up, {series: 'trimtab_certificate_expiry_timestamp_seconds{job="trimtab"}', values: 605100+0x70}]
    promql_expr_test: *expiring

  - name: a replica never gets a certificate
    interval: 1m
    input_series: [*up, {series: 'trimtab_certificate_expiry_timestamp_seconds{job="trimtab"}', values: 0+0x70}]
    promql_expr_test: *expiring

  - name: a stalled policy alerts once, though both replicas report it
    interval: 1m
    input_series:
      - *up
      - {series: 'trimtab_policies{job="trimtab", pod="a", state="stalled"}', values: 1+0x40}
      - {series: 'trimtab_policies{job="trimtab", pod="b", state="stalled"}', values: 1+0x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{labels: '{alertname="TrimtabPolicyStalled", severity="warning"}', value: 1}]

  - name: a held change alerts once, but not while taints advance from Node to Node
    interval: 1m
    input_series:
      - *up
      - {series: 'trimtab_held_objects{job="trimtab", pod="a", policy="MetadataPolicy/p", cause="Refused"}', values: 2+0x40}
      - {series: 'trimtab_held_objects{job="trimtab", pod="b", policy="MetadataPolicy/p", cause="Refused"}', values: 2+0x40}
      - {series: 'trimtab_held_objects{job="trimtab", pod="a", policy="NodePolicy/moving", cause="TaintPace"}', values: 90-1x40}
      - {series: 'trimtab_held_objects{job="trimtab", pod="a", policy="NodePolicy/stuck", cause="TaintPace"}', values: 9+0x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="TrimtabChangesHeld", severity="warning", policy="MetadataPolicy/p", cause="Refused"}', value: 1}
          - {labels: '{alertname="TrimtabChangesHeld", severity="warning", policy="NodePolicy/stuck", cause="TaintPace"}', value: 1}

  - name: Nodes alert if they stay unresolved, but not if a source fails only briefly
    interval: 1m
    input_series:
      - *up
      - {series: 'trimtab_report_nodes{job="trimtab", pod="a", state="all"}', values: 30+0x40}
      - {series: 'trimtab_report_nodes{job="trimtab", pod="a", state="unresolved"}', values: 2+0x40}
      - {series: 'trimtab_report_nodes{job="trimtab", pod="a", state="failing_source"}', values: 0+0x20 1+0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{labels: '{alertname="TrimtabNodesUnresolved", severity="warning"}', value: 1}]

  - name: a source of facts that keeps failing alerts
    interval: 1m
    input_series:
      - *up
      - {series: 'trimtab_report_nodes{job="trimtab", pod="a", state="failing_source"}', values: 1+0x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{labels: '{alertname="TrimtabFactSourceFailing", severity="warning"}', value: 1}]

  - name: a Pod that stays detached alerts, and a long upgrade in which Pods come and go does not
    interval: 1m
    input_series:
      - *up
      - {series: 'trimtab_detached_pods{job="trimtab", pod="a"}', values: 4+0x60}
      - {series: 'trimtab_overdue_detached_pods{job="trimtab", pod="a"}', values: 0+0x9 1 0+0x29 1+0x19}
    promql_expr_test:
      - {expr: *firing, eval_time: 40m, exp_samples: []}
      - expr: *firing
        eval_time: 60m
        exp_samples: [{labels: '{alertname="TrimtabPodStaysDetached", severity="warning"}', value: 1}]

  - name: Nodes alert if their drains stay blocked or disruptive, but not during a rollout
    interval: 1m
    input_series:
      - *up
      - {series: 'trimtab_report_drain_nodes{job="trimtab", pod="a", state="blocked"}', values: 1+0x29 0+0x9 2+0x140}
      - {series: 'trimtab_report_drain_nodes{job="trimtab", pod="a", state="disruptive"}', values: 0+0x39 1+0x140}
      - {series: 'trimtab_report_drain_nodes{job="trimtab", pod="a", state="waiting"}', values: 5+0x180}
    promql_expr_test:
      - {expr: *firing, eval_time: 150m, exp_samples: []}
      - expr: *firing
        eval_time: 170m
        exp_samples:
          - {labels: '{alertname="TrimtabDrainBlocked", severity="warning"}', value: 1}
          - {labels: '{alertname="TrimtabDrainDisruptive", severity="info"}', value: 1}

  - name: a workload whose Pods are refused alerts once, by name
    interval: 1m
    input_series:
      - *up
      - {series: 'trimtab_refused_workloads{job="trimtab", policy="PodPolicy/p", workload="jobs.batch/a/b"}', values: 1+0x40}
      - {series: 'trimtab_held_objects{job="trimtab", policy="PodPolicy/p", cause="PodsRefused"}', values: 1+0x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="TrimtabPodsRefused", severity="warning", policy="PodPolicy/p", workload="jobs.batch/a/b"}', value: 1}
