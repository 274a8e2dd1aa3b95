"""What the server and its members agree on.

Each route takes one sealed message by POST. 200 brings a sealed answer, 202 says to ask again, and
204 that there is nothing more. Any other status comes with its reason as text.
"""

SUBMISSION = "/v1/submission"
REQUEST = "/v1/request"
RELEASE = "/v1/release"
RESULT = "/v1/result"

SEALED = "application/octet-stream"
MARK = "Secure-Agg"
"""A header that tells the server's answers from those of a proxy or another site."""
