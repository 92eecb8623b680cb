{{/* The container's resources, with each `auto` worked out as values.yaml describes. */}}
{{- define "toolway.resources" -}}
{{- $workers := int .Values.workers | default 1 -}}
{{- $scripts := .Values.settings.scripts | default dict -}}
{{- $ofScripts := mul (int $scripts.workers | default 4) (include "toolway.mebibytes" $scripts.memory | int | default 256) -}}
{{- $requests := dict "cpu" (printf "%dm" (mul $workers 250)) "memory" (printf "%dMi" (mul $workers 256)) -}}
{{- $limits := dict "memory" (printf "%dMi" (mul $workers (add 512 $ofScripts))) -}}
{{- $resources := deepCopy (.Values.resources | default dict) -}}
{{- range $kind, $amounts := dict "requests" $requests "limits" $limits -}}
  {{- $given := get $resources $kind | default dict -}}
  {{- range $name, $amount := $amounts -}}
    {{- if eq (get $given $name | toString) "auto" }}{{ $_ := set $given $name $amount }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- toYaml $resources -}}
{{- end -}}

{{/* Takes a size as the settings write it. Gives 0 for anything else, such as a variable. */}}
{{- define "toolway.mebibytes" -}}
{{- $text := toJson . | trimAll `"` | lower | nospace -}}
{{- $bytes := get (dict "" 1 "b" 1 "kb" 1024 "mb" 1048576 "gb" 1073741824) (regexReplaceAll `^[0-9.]+` $text "") -}}
{{- divf (mulf (regexFind `^[0-9.]+` $text) $bytes) 1048576 | ceil | int -}}
{{- end -}}
