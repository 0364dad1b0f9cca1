"""Programs that spend until they are refused. Run it with a provider's address and a number of threads."""

import sys
from concurrent.futures import ThreadPoolExecutor

import httpx

import cachebill

# Its estimate is a little above the cost of the scripted provider's answer.
REQUEST = {
    "model": "claude-sonnet-4-6",
    "max_tokens": 99,
    "messages": [{"role": "user", "content": "a " * 200}],
}


def client_for(url, **options):
    return cachebill.wrap(httpx.Client(base_url=url, timeout=60), provider="anthropic", **options)


def spend(client, most=60):
    """How many calls were answered."""
    for count in range(most):
        try:
            if client.post("/v1/messages", json=REQUEST).status_code == 402:
                return count
        except cachebill.BudgetExceeded:
            return count
    return most


def spend_at(url):
    return spend(client_for(url))


if __name__ == "__main__":
    with ThreadPoolExecutor(threads := int(sys.argv[2])) as pool:
        list(pool.map(spend, [client_for(sys.argv[1], tags={"app": "shop"})] * threads))
