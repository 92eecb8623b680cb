{{- include "toolway-sidecar.objects" (dict "root" . "service" .Release.Name "selector" (dict "app" .Release.Name)) }}
