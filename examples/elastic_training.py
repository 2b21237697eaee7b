"""Train a small network on an elastic set that may lose and gain members as it goes.

docs/inside-a-task.md shows how to submit it. Kill any member, and the others carry on. A `tell`
of "stop" ends the training early.
"""

import argparse
import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path

import torch

from shoal import task
from shoal.task.collectives import Iteration, iterate

BATCH = 240
CHECKPOINT_EVERY = 200

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--pause", type=float, default=0, help="seconds a step, for time to watch")
parser.add_argument("--checkpoint", type=Path, help="a file that every node can reach")
options = parser.parse_args()

torch.set_num_threads(1)
me = task.current()
# Each process draws its own weights. The first group agrees on one set of them.
model = torch.nn.Sequential(torch.nn.Linear(2, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
state = {"model": model, "optimizer": optimizer}


def samples(seed: int) -> torch.Tensor:
    return torch.rand(BATCH, 2, generator=torch.Generator().manual_seed(seed)) * 4 - 2


def error(points: torch.Tensor) -> torch.Tensor:
    """The mean squared error in fitting sin(x) * y."""
    return (model(points).squeeze(1) - points[:, 0].sin() * points[:, 1]).square().mean()


def step(iteration: Iteration) -> None:
    group = iteration.group()
    optimizer.zero_grad()
    loss = error(samples(iteration.number).tensor_split(group.size)[group.rank])
    loss.backward()
    group.average_gradients(model.parameters())
    optimizer.step()

    mean, done = group.reduce(loss, "mean"), iteration.number + 1
    if group.is_master:
        me.progress(done, options.steps, f"loss {mean:.5f} on {group.size} processes")
        if options.checkpoint and done % CHECKPOINT_EVERY == 0:
            save(done)
        with suppress(TimeoutError):
            if me.receive(timeout=0).text == "stop":
                iteration.stop()
    time.sleep(options.pause)


def save(done: int) -> None:
    """For the day that every member is lost at once. Otherwise the survivors have the state."""
    draft = Path(f"{options.checkpoint}.{me.index}")
    torch.save((done, {name: part.state_dict() for name, part in state.items()}), draft)
    me.save_checkpoint(str(draft.replace(options.checkpoint).resolve()))


def resume() -> int:
    if me.checkpoint is None:
        return 0
    done, saved = torch.load(me.checkpoint)
    for name, part in state.items():
        part.load_state_dict(saved[name])
    return done


iterate(step, state, options.steps, start=resume())

weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
result = {
    "pid": os.getpid(),
    "loss": error(samples(2**31)).item(),
    "weights": hashlib.sha256(weights.tobytes()).hexdigest()[:12],
}
print(result)
me.send(json.dumps(result))
