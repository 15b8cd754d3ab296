$id: urn:raylab:cluster:v1
version: '1'
title: A Ray cluster changed state
type: object
required: [state, cluster_id, profile, simulated, existing, reason]
properties:
  state:
    enum: [starting, running, stopping, stopped, failed]
    description: For an existing cluster, the state of the connection to it.
  cluster_id:
    type: string
  profile:
    type: string
  simulated:
    type: boolean
  existing:
    type: boolean
  reason:
    type: string
    description: Why it stopped or failed.
