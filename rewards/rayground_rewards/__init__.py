"""Rewards for GRPO. A reward is a function from an `Attempt` to a number."""

import pkgutil

from rayground.errors import UserError
from rayground.training.rollouts import Attempt, Reward
from rayground_rewards.geometric import centre_consistency, centred_iou, gaussian, iou, point_in_box
from rayground_rewards.judged import judge

__all__ = ["REWARDS", "Attempt", "Reward", "find_reward"]

REWARDS: dict[str, Reward] = {
    reward.__name__: reward for reward in (judge, iou, centre_consistency, centred_iou, point_in_box, gaussian)
}


def find_reward(name: str) -> Reward:
    """A built-in reward, or a user's own as `module:function`."""
    if name in REWARDS:
        return REWARDS[name]
    if ":" not in name:
        raise UserError(
            f"there is no reward {name!r}; choose from {', '.join(REWARDS)}, or name your own as module:function"
        )
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"the reward {name} cannot be imported: {error}") from None
