"""How workers' events reach their kernel, and the debugger's commands reach a worker.

Both travel through the GCS's key-value store, under the job's prefix:

    from/<sender>/<number>   a batch of one worker's events, which the kernel takes out
    to/<sender>/<name>       a command for that worker
    setting/<name>           a setting for all of the job's workers

`sender.py` is a worker's end and `receiver.py` is the kernel's. On a cluster that others may use,
batches and commands are encrypted, as `encryption.py` describes.
"""
