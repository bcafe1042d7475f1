"""An HTTP service that tells its callers when to ask for help. It needs the `play` extra.

Run: python examples/service.py

    POST /episodes              {"seed": 7}                       -> {"id": ...}
    POST /episodes/ID/decide    {"observation": [0, 0, 0.02, 0]}  -> {"ask": ..., "proposal": ...}
    POST /episodes/ID/commit    {"answer": 1, "reward": 1.0}      -> {"help_requested": ...}

Between requests an episode is only bytes, which could as well lie in a database that several
processes share.
"""

import uuid

import gymnasium as gym
import numpy as np
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.routing import Route

from coordination import Coordinator, HelpRule

MOST_EPISODES = 10_000


def novice(observation):
    return np.array([0.0, 20 * observation[2]])  # Logits for CartPole.


def make_app(coordinator):
    # No handler awaits between reading and writing this, so two requests cannot interleave.
    saved = {}

    def keep(name, episode):
        saved.pop(name, None)
        if not episode.ended:
            saved[name] = episode.save()
        if len(saved) > MOST_EPISODES:
            del saved[next(iter(saved))]  # The one that has been silent for longest.

    def resumed(request):
        name = request.path_params["name"]
        if name not in saved:
            raise HTTPException(404, "This episode has ended, or never began. POST to /episodes.")
        return name, coordinator.resume(saved[name])

    async def begin(request):
        body, name = await request.json(), uuid.uuid4().hex
        keep(name, coordinator.begin(**body))
        return JSONResponse({"id": name})

    async def decide(request):
        body = await request.json()
        name, episode = resumed(request)
        decision = episode.decide(**body)
        keep(name, episode)
        return JSONResponse({key: getattr(decision, key) for key in ("ask", "proposal", "reason")})

    async def commit(request):
        body = await request.json()
        name, episode = resumed(request)
        info = episode.commit(**body)
        keep(name, episode)
        return JSONResponse({key: value for key, value in info.items() if key.startswith("help_")})

    def refuse(request, error):
        """A bad call leaves the episode as it was, so the caller can try again."""
        return JSONResponse({"error": str(error)}, status_code=400)

    return Starlette(
        routes=[
            Route("/episodes", begin, methods=["POST"]),
            Route("/episodes/{name}/decide", decide, methods=["POST"]),
            Route("/episodes/{name}/commit", commit, methods=["POST"]),
        ],
        exception_handlers=dict.fromkeys((ValueError, TypeError, RuntimeError), refuse),
    )


rule = HelpRule("margin", 0.3)  # Or HelpRule.load("help.rule").
spaces = gym.spaces.Box(-np.inf, np.inf, (4,)), gym.spaces.Discrete(2)
app = make_app(Coordinator(novice, rule, *spaces, cost=0.25))

if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=8000)
