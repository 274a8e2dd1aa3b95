"""One side of a Flower round under an earlier release. It talks to a test over `SOCKET`.

python released_party.py (node | server) SOCKET OPTIONS_AS_JSON
"""

import json
import sys
from multiprocessing.connection import Client
from pathlib import Path

sys.path.append(str(Path(__file__).parent))

from small_app import LARGE, NODES, ask_securely, assert_mean, secured
from wire_grid import answer_over, send_over

role, address, options = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
with Client(address) as link:
    if role == "node":
        answer_over(link, secured(configs={int(node): x for node, x in options.items()}))
    else:
        grid = secured()
        grid.send_and_receive = lambda messages, timeout: send_over(link, messages)
        assert_mean(ask_securely(grid, model=LARGE, **options)[0], NODES, LARGE)
