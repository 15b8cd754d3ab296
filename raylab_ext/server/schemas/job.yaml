$id: urn:raylab:job:v1
version: '1'
title: A Ray job was submitted or stopped through this server
type: object
required: [action, cluster_id, job_id]
properties:
  action:
    enum: [submitted, stopped]
  cluster_id:
    type: string
  job_id:
    type: string
