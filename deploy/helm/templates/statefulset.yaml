apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
spec:
  # One process owns the state.
  replicas: 1
  serviceName: {{ .Release.Name }}-dashboard
  selector:
    matchLabels: {app.kubernetes.io/name: shieldwall, app.kubernetes.io/instance: {{ .Release.Name | quote }} }
  template:
    metadata:
      labels: {app.kubernetes.io/name: shieldwall, app.kubernetes.io/instance: {{ .Release.Name | quote }} }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        # Otherwise each start would open the private keys to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          image: {{ required "Set image to your build of the coordinator" .Values.image | quote }}
          args: {{ .Values.args | toJson }}
          env:
            - name: SHIELDWALL_ADVERTISE
              value: {{ required "Set advertise to the HOST:PORT that sites dial" .Values.advertise | quote }}
          ports:
            - {name: sites, containerPort: 7443}
            - {name: https, containerPort: 8470}
          startupProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ .Values.resources | toJson }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/shieldwall}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.dataClaim }}
            - {name: data, mountPath: /data, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with .Values.dataClaim }}
        - name: data
          persistentVolumeClaim:
            claimName: {{ . | quote }}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size }}
