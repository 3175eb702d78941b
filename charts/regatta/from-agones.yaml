# For upgrading a release of Agones to this chart. It overrides the values that would name Agones' own parts.
agones:
  image:
    tag: ""
    controller: {name: regatta, tag: ""}
    sdk: {name: regatta-sidecar, tag: ""}
  # Agones' class may preempt games, and a class cannot be changed. Drop these two to keep a class of your own.
  createPriorityClass: true
  priorityClassName: regatta
