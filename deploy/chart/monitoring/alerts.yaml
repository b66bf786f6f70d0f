# Trimtab fails open and repairs what it missed, so nothing here is worth waking anyone for.
# Each `for` is longer than its rule's window: one burst, such as a restart, never fires.
groups:
  - name: trimtab
    rules:
      - alert: TrimtabDown
        expr: absent(up{job="trimtab"} == 1)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: No Trimtab replica can be scraped.
          description: >-
            Writes go through, but may get no defaults until a replica is back. Check the pods'
            events and logs. If they are ready, check that Prometheus can reach their admin port.

      - alert: TrimtabNoLeader
        expr: max(trimtab_leader{job="trimtab"}) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: No Trimtab replica holds the Lease.
          description: >-
            Admission works, but nothing is repaired and no budget is created. Look at who holds the
            Lease in Trimtab's namespace, and at the logs for why it cannot be taken or renewed.

      - alert: TrimtabAdmissionsMissed
        # Only the API server sees the calls that never arrive, but it cannot be scraped everywhere.
        expr: >-
          sum(rate(apiserver_admission_webhook_fail_open_count{name=~"defaults.*\\.trimtab\\.dev"}[15m])) > 0
          or sum(rate(trimtab_admissions_total{job="trimtab", outcome="shed"}[15m])) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Writes keep being admitted without Trimtab's defaults.
          description: >-
            They get them later, in the background. If admissions are being shed, add replicas or
            find the client that floods the webhook. Otherwise the API server's log says why its
            calls fail: check the firewalls and NetworkPolicies on the way, and the certificate.

      - alert: TrimtabCacheStale
        expr: max by (resource) (trimtab_cache_age_seconds{job="trimtab"}) > 300
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Trimtab's watch of {{ $labels.resource }} has gone silent.
          description: >-
            A replica is deciding from old data. Its log says why the watch fails: check that it
            may still list and watch the resource, and that the API server still serves it.

      - alert: TrimtabRepairsFailing
        # A busy API server turns some writes away. That matters only when none gets through.
        expr: >-
          sum by (reconciler, outcome) (rate(trimtab_repairs_total{job="trimtab", outcome=~"forbidden|refused"}[30m])) > 0
          or (
            sum by (reconciler, outcome) (rate(trimtab_repairs_total{job="trimtab", outcome="unavailable"}[30m])) > 0
            unless on (reconciler)
            sum by (reconciler) (rate(trimtab_repairs_total{job="trimtab", outcome="written"}[30m])) > 0
          )
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Trimtab's repairs of {{ $labels.reconciler }} keep ending as {{ $labels.outcome }}.
          description: >-
            Some objects stay without their defaults, and the leader's log names them. If forbidden,
            grant the permission that it names. If refused, change the policy, or exempt Trimtab
            from the admission rule that objects. If unavailable, check the API server.

      - alert: TrimtabErrorsPersist
        expr: sum by (source) (rate(trimtab_errors_total{job="trimtab"}[10m])) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Trimtab has had {{ $labels.source }} errors for an hour.
          description: >-
            Retrying has not helped. The replicas' logs give the error: check Trimtab's permissions,
            and whether an admission rule or another controller is in its way.

      - alert: TrimtabCertificateExpiring
        # A replica without a certificate reports 0, which counts as expired.
        expr: min(trimtab_certificate_expiry_timestamp_seconds{job="trimtab"}) - time() < 7 * 86400
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: A Trimtab replica has no certificate, or one with under a week left.
          description: >-
            Without a valid one, writes get their defaults only in the background. If Trimtab manages
            it, the logs say why its Secret cannot be renewed. If you supply it, renew it: no restart
            is needed.

      - alert: TrimtabPolicyStalled
        expr: max(trimtab_policies{job="trimtab", state="stalled"}) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A Trimtab policy is waiting for a person.
          description: >-
            Find it with `kubectl get trimtab`. The message of its Stalled condition says what to change.

      - alert: TrimtabChangesHeld
        # Taints that go on one Node at a time need nobody for as long as they make progress.
        expr: >-
          max by (policy, cause) (trimtab_held_objects{job="trimtab", cause!="PodsRefused"}) > 0
          unless max by (policy, cause) (delta(trimtab_held_objects{job="trimtab", cause="TaintPace"}[20m])) < 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Trimtab holds back changes of {{ $labels.policy }}, with the cause {{ $labels.cause }}.
          description: >-
            The policy's `status.holds` gives an example and the way out. If the policy is deleted,
            run `trimtab plan` to see what keeps its keys from being withdrawn.

      - alert: TrimtabNodesUnresolved
        expr: max(trimtab_report_nodes{job="trimtab", state="unresolved"}) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A NodePolicy has no value for some label, annotation or taint of {{ $value }} Nodes.
          description: Run `trimtab report`, which names each Node and the cause.

      - alert: TrimtabFactSourceFailing
        expr: max(trimtab_report_nodes{job="trimtab", state="failing_source"}) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A source of facts is failing on {{ $value }} Nodes, so their labels may be out of date.
          description: Run `trimtab report` or `kubectl get nodefacts`, which name each Node and the cause.

      - alert: TrimtabPodStaysDetached
        expr: max(trimtab_overdue_detached_pods{job="trimtab"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Trimtab cannot give {{ $value }} detached Pods back to their ReplicaSets.
          description: >-
            No rollout replaces such a Pod. The leader's log names each one and the error. Run
            `trimtab reattach` with your own permissions, or delete the Pods.

      - alert: TrimtabDrainBlocked
        # A rollout or a drain uses up a budget for a while, so only one that keeps blocking alerts.
        expr: max(trimtab_report_drain_nodes{job="trimtab", state="blocked"}) > 0
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: A drain of {{ $value }} Nodes would not finish.
          description: Run `trimtab report`, which names each Node and the budget that blocks it.

      - alert: TrimtabDrainDisruptive
        expr: max(trimtab_report_drain_nodes{job="trimtab", state="disruptive"}) > 0
        for: 2h
        labels:
          severity: info
        annotations:
          summary: A drain of {{ $value }} Nodes would take a workload down, or lose a Pod for good.
          description: Run `trimtab report`, which names the workloads. A DrainPolicy can protect Deployments.

      - alert: TrimtabPodsRefused
        expr: max by (policy, workload) (trimtab_refused_workloads{job="trimtab"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The Pods of {{ $labels.workload }}, which {{ $labels.policy }} matches, are being refused.
          description: >-
            The policy's `status.holds` quotes the refusal. If a quota or a validator objects to one of
            the defaults, change the policy or exclude the workload.
