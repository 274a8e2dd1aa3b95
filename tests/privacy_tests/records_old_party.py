"""Uses only the public API of release 0.1, and is run under each release."""

import sys

import secure_agg as sa

role, *where = sys.argv[1:]
if role == "aggregator":
    with sa.Aggregator(*where, timeout=60) as aggregator:
        aggregator.run()
else:
    with sa.Client(*where, timeout=60) as client:
        print(len(client.run(lambda _: sys.exit("the callback ran"))))
