apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-sites
  annotations: {{ .Values.service.annotations | toJson }}
spec:
  type: {{ .Values.service.type }}
  selector: {app.kubernetes.io/name: shieldwall, app.kubernetes.io/instance: {{ .Release.Name | quote }} }
  ports:
    - {name: sites, port: {{ .Values.service.port }}, targetPort: sites}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-dashboard
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: shieldwall, app.kubernetes.io/instance: {{ .Release.Name | quote }} }
  ports:
    - {name: https, port: 8470, targetPort: https}
