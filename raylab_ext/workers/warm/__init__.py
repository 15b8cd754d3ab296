"""Warm workers, which are forked from a process that has imported Ray and the heavy libraries.

    raylet -> launcher --request--> supervisor --request--> fork server --fork--> worker

Each machine has one supervisor, which finds or starts a fork server that suits the request. To
import one more library, a fork server forks a successor and goes on serving. The successor replaces
it only once it has proved safe to fork. If any of this fails, the launcher starts a cold worker.

`tracing` records what each module's import depends on, and `hiding` hands a module to a worker only
if that worker's own import would have come out the same.
"""
