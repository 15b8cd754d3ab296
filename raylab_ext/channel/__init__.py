"""How workers' events reach their kernel, and the debugger's commands reach a worker.

Both travel through the GCS's key-value store, under the job's prefix:

    from/<sender>/<number>   a batch of one worker's events, which the kernel takes out
    to/<sender>/<name>       a command for that worker
    setting/<name>           a setting for all of the job's workers

`receiver.py` is the kernel's end, `sender.py` is the probe's, and `records.py` is that of `report`.
On a cluster that others may use, the probe's batches and the commands are encrypted.
"""
