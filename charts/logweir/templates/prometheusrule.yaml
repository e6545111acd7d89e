{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
{{- $pods := printf "namespace=%q, job=%q" $.Release.Namespace (include "logweir.headless" $) }}
{{- $source := "{{ $labels.source }}" }}
{{- $by := "by (namespace, job, source)" }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "logweir.metadata" (list $ "" .labels) | nindent 2 }}
spec:
  groups:
    - name: logweir
      rules:
        - alert: LogweirDown
          expr: absent(up{ {{- $pods -}} } == 1)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No node of logweir answers.
            description: Nothing is captured or served, and the databases must keep their logs meanwhile.
        - alert: LogweirNodeDown
          expr: up{ {{- $pods -}} } == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The pod {{ "{{ $labels.pod }}" }} does not answer.
            description: Read its log. In a cluster, the other nodes have taken over its work.
        {{- if $.Values.storage.url }}
        - alert: LogweirCoordinatorUnreachable
          expr: logweir_cluster_coordinator_up{ {{- $pods -}} } == 0
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: The pod {{ "{{ $labels.pod }}" }} cannot renew its lease.
            description: It cannot take over from another node. Its log and GET /v1/cluster give the cause.
        - alert: LogweirJournalWithoutLeader
          expr: min by (namespace, job) (logweir_cluster_journals_without_leader{ {{- $pods -}} }) > 0
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: A source, some groups or some produced topics have no leader.
            description: GET /v1/cluster names the journal, and the problem of the node that tried to lead it.
        {{- end }}
        - alert: LogweirJournalUnopened
          expr: logweir_journals_unopened{ {{- $pods -}} } > 0
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: The pod {{ "{{ $labels.pod }}" }} cannot open a journal, and does not serve what is in it.
            description: "`logweir status` names the journal, and the object that is damaged or missing."
        - alert: LogweirCommitsStalled
          expr: max {{ $by }} (logweir_journal_commit_age_seconds{ {{- $pods -}} }) > 30
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: The changes of the source {{ $source }} are not reaching the bucket.
            description: The database's log holds them meanwhile. `logweir status` gives the store's error.
        - alert: LogweirSourceFailed
          expr: max {{ $by }} (logweir_source_state{ {{- $pods }}, state="failed"}) == 1
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: The source {{ $source }} has stopped.
            description: It needs an operator. `logweir status` gives the cause and the remedy.
        - alert: LogweirSnapshotFailing
          expr: max {{ $by }} (logweir_source_snapshots_failing{ {{- $pods -}} }) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: The source {{ $source }} cannot read a table for its snapshot.
            description: The other tables go on. `logweir status` gives the cause and the remedy.
        - alert: LogweirSinkDown
          expr: max by (namespace, job, sink) (logweir_sink_up{ {{- $pods -}} }) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: The sink {{ "{{ $labels.sink }}" }} delivers nothing.
            description: Capture goes on. `logweir status` gives the cause and the remedy.
        - alert: LogweirSourceRetrying
          expr: max {{ $by }} (logweir_source_state{ {{- $pods }}, state=~"starting|retrying"}) == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The source {{ $source }} cannot read its database.
            description: It keeps trying. `logweir status` gives the last error.
        - alert: LogweirSourceLagging
          expr: max {{ $by }} (logweir_source_lag_seconds{ {{- $pods -}} }) > {{ int64 .sourceLagSeconds }}
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The source {{ $source }} is behind its database.
            description: Look at its node's CPU, and at whether commits to the bucket are stalled.
        - alert: LogweirWalRetained
          expr: max {{ $by }} (logweir_source_retained_wal_bytes{ {{- $pods -}} }) > {{ int64 .retainedWalBytes }}
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: PostgreSQL is keeping much WAL for the source {{ $source }}.
            description: Get the source streaming before the server's disk fills or its slot is dropped.
        - alert: LogweirSourceRemoved
          expr: max {{ $by }} (logweir_source_state{ {{- $pods }}, state="removed"}) == 1
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: The source {{ $source }} is removed, but its slot holds WAL.
            description: Run `logweir teardown {{ $source }}`, or configure the source again.
        - alert: LogweirIdleSlot
          expr: max {{ $by }} (logweir_source_idle_slot_wal_bytes{ {{- $pods -}} }) > {{ int64 .retainedWalBytes }}
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: An idle slot holds much WAL on the server of the source {{ $source }}.
            description: Its gateway is stopped or gone. `logweir status` names the slot.
        - alert: LogweirSourceJumped
          expr: max {{ $by }} (increase(logweir_journal_jumps_total{ {{- $pods -}} }[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: The offsets of the source {{ $source }} have jumped.
            description: Consumers may have received the last changes twice. They missed none.
        - alert: LogweirBucketFailing
          expr: rate(logweir_store_failures_total{ {{- $pods -}} }[5m]) > 0.1 * rate(logweir_store_requests_total{ {{- $pods -}} }[5m])
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: Requests of the pod {{ "{{ $labels.pod }}" }} to the bucket are failing.
            description: Check the store and the pod's credentials. The databases' logs hold what cannot be committed.
        - alert: LogweirGroupLagging
          expr: max by (namespace, job, group, topic) (logweir_group_lag_records{ {{- $pods -}} }) > {{ int64 .groupLagRecords }}
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The group {{ "{{ $labels.group }} is behind on {{ $labels.topic }}" }}.
            description: Its consumers are stopped or too slow. `logweir groups` lists them.
{{- end }}
{{- end }}
