"""Runs attempts on a Dask cluster. Longpole decides what runs, where and how often; Dask moves work and data.

An attempt is packed as a *request*. Sending it to one worker, as one Dask task with a key of its own, is a
*submission*, and a request is submitted again if its worker is lost. The Dask task's value is the pickle of the
result, which Dask carries to the workers that read it. What the coordinator needs to know (output, outcome,
small results) comes back as Dask events.

Dask runs lost work again by itself, which would repeat a recorded command. So a worker honours each submission
once, and gives nothing for it after that. The coordinator sees to lost work instead.

On the coordinator a request goes from `executor` through `dispatcher` to `submitter`. On a worker, `session`
runs it with the same executors as a local run.
"""
