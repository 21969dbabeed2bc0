"""Group-relative policy optimisation: sample, judge, and learn from the better samples of each group."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch

from rayground.data.records import Record
from rayground.errors import Halt, UserError
from rayground.models.codec import Codec
from rayground.models.packing import Example
from rayground.runtime.cluster import user_error_in
from rayground.training import ranks
from rayground.training.losses import GrpoLoss, advantages
from rayground.training.pools import Pools
from rayground.training.rollouts import Rollouts, describe
from rayground.training.stage import Stage

MAX_LOGPROB_GAP = {torch.float32: 1e-3, torch.bfloat16: 0.1}  # mean over a step's tokens


def train(stage: Stage, pools: Pools | None) -> None:
    """Only the lead rank has the pools."""
    settings = stage.job.config.grpo
    reference = stage.starting_policy().eval() if settings.kl_weight else None
    loss = GrpoLoss(settings.temperature, settings.clip, settings.kl_weight, reference)
    max_gap = settings.max_logprob_gap or MAX_LOGPROB_GAP[stage.learner.policy.compute_dtype]

    for step, records in _sampled_ahead(stage, pools):
        rollouts, figures = _collected(stage, pools, step)
        with stage.phase("data"):
            examples = examples_from(ranks.deal(rollouts, partial(_cost, stage.codec)), stage.codec)
        metrics = stage.learn(step, examples, loss)
        if figures.get("policy_version") == step - 1 and metrics.get("logprob_gap", 0) > max_gap:
            raise UserError(
                f"at step {step} the rollout engine's log-probabilities are {metrics['logprob_gap']:.2g} from the "
                f"trainer's, over grpo.max_logprob_gap ({max_gap:g}): the two do not run the same policy"
            )
        stage.end_step(step, {**describe(records, rollouts), **figures, **metrics})


def _sampled_ahead(stage: Stage, pools: Pools | None) -> Iterator[tuple[int, list[Record]]]:
    """Each step's images. By then the pools are at work on it, and on up to `staleness` steps after it.

    Nothing is sampled ahead past the first step or a checkpoint. So the step after each is on-policy, which tests
    the weight transfer, and a resumed run does what an unbroken one would.
    """
    batches, job, waiting = stage.batches(), stage.job, dict[int, list[Record]]()
    for step in range(stage.done + 1, job.steps + 1):
        boundary = 1 if step == 1 else min(step + -step % job.checkpoint_every, job.steps)
        new = [next(batches) for _ in range(step + len(waiting), min(step + job.config.grpo.staleness, boundary) + 1)]
        if new:
            with stage.phase("sync"):
                weights = stage.learner.weights(keep=pools is not None)
                if pools:
                    pools.publish(weights, version=step - 1)
                    for later, records in new:
                        pools.submit(later, records)
        waiting.update(new)
        yield step, waiting.pop(step)


def _collected(stage: Stage, pools: Pools | None, step: int) -> tuple[list[Rollouts], dict[str, float]]:
    """Where a judge's budget has run out, all ranks stop at the step before."""
    collected, halt = (list[Rollouts](), dict[str, float]()), None
    try:
        with stage.phase("wait"):
            collected = pools.collect(step) if pools else collected
    except Halt as error:
        halt = user_error_in(error)
    if halt := ranks.gather(halt)[0]:
        stage.save_now(step - 1, validate=True)
        raise halt
    return collected


def _cost(codec: Codec, image: Rollouts) -> float:
    return codec.rough_tokens(image.record, sum(len(group.completions) for group in image.groups if group.teaches))


def examples_from(rollouts: Sequence[Rollouts], codec: Codec) -> list[Example]:
    """Groups of equal rewards are left out, and an image that has no others is never encoded."""
    examples = []
    for image in rollouts:
        if useful := [group for group in image.groups if group.teaches]:
            encoded = codec.encode_image(image.record)
            for group in useful:
                prompt = codec.prompt(encoded, group.item.description)
                for completion, advantage in zip(group.completions, advantages(group.rewards), strict=True):
                    examples.append(Example(prompt, completion.tokens, advantage, completion.logprobs))
    return examples
