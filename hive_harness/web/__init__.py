"""`hive web`: pages and an HTTP API, both over the operations.

    server.py   listens, and joins the parts below
    access.py   who may ask: the token, its cookie, `Host` and `Origin`
    api.py      a route and a description for each operation; `stream.py` has the events
    pages.py    each page: call operations, and fill a template
    diffs.py    colours for a diff; `charts.py` has the geometry of the timeline

The pages change nothing themselves. Their forms are sent to the API by `static/app.js`.
"""
