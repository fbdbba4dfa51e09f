{{- include "warren.defaults" . -}}
{{- if .Values.prometheusRule.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "warren.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warren.labelsWith" (list . .Values.prometheusRule.labels) | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- if .Values.backup.enabled }}
{{- $cronJob := include "warren.backupName" . }}
{{- $job := printf "{namespace=%q, cronjob=%q}" .Release.Namespace $cronJob }}

    # From kube-state-metrics. Until a backup succeeds, the age is that of the CronJob. To know nothing is as bad.
    - name: warren-backups
      rules:
        - alert: WarrenBackupOld
          expr: |
            time() - max by (namespace, cronjob) (
              kube_cronjob_status_last_successful_time{{ $job }}
              or on (namespace, cronjob) kube_cronjob_created{{ $job }}
            ) > {{ .Values.backup.maxAgeHours }} * 3600
            or absent(kube_cronjob_created{{ $job }})
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: "No backup by {{ $cronJob }} is known to have succeeded in {{ .Values.backup.maxAgeHours }} hours."
{{- end }}
{{- end }}
