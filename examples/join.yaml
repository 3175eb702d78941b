# Seats one player in the Fleet of fleet.yaml: in a running match that has room, or else in a new one.
apiVersion: allocation.agones.dev/v1
kind: GameServerAllocation
spec:
  selectors:
    - gameServerState: Allocated
      matchLabels:
        agones.dev/fleet: arena
      counters:
        players:
          minAvailable: 1
    - matchLabels:
        agones.dev/fleet: arena
      counters:
        players:
          minAvailable: 1
  counters:
    players:
      action: Increment
      amount: 1
