# Each field that format 1 ignored would stop this game: the volume hides its shell, and the limit, the probes and the hook end it.
apiVersion: agones.dev/v1
kind: Fleet
metadata:
  name: arena
spec:
  replicas: 2
  template:
    spec:
      ports:
        - containerPort: 7654
      template:
        metadata:
          labels:
            tier: gold
        spec:
          securityContext: {runAsUser: 4321}
          volumes:
            - {name: cache, emptyDir: {}}
            - {name: maps, nfs: {server: localhost, path: /maps}}
          containers:
            - name: game
              image: localhost:1/studio/arena:2
              command: [sh, -c, 'echo "[$MEMORY]"; exec ./regatta demo-game']
              env:
                - {name: MEMORY, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
              resources:
                requests: {cpu: "900"}
                limits: {memory: 1Mi}
              volumeMounts:
                - {name: cache, mountPath: /usr/bin}
                - {name: maps, mountPath: /maps}
              securityContext: {readOnlyRootFilesystem: true, privileged: true}
              startupProbe: {exec: {command: ["false"]}, periodSeconds: 1, failureThreshold: 1}
              readinessProbe: {exec: {command: ["false"]}}
              livenessProbe: {exec: {command: ["false"]}, periodSeconds: 1, failureThreshold: 1}
              lifecycle:
                postStart: {exec: {command: ["false"]}}
