apiVersion: agones.dev/v1
kind: GameServer
metadata:
  name: lobby
spec:
  ports:
    - containerPort: 7654
  template:
    spec:
      containers:
        - {name: game, image: regatta-demo, resources: {limits: {memory: 1Mi}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: relay
spec:
  containers:
    - {name: main, image: "localhost:1/studio/relay:1", command: [sleep, "600"]}
