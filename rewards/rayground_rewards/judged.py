"""The reward that the model judge gives."""

from rayground.judging.judge import TOP_SCORE
from rayground.training.rollouts import Attempt


def judge(attempt: Attempt) -> float:
    assert attempt.judge_score is not None, "a sample that the judge failed on is never rewarded"
    return attempt.judge_score / TOP_SCORE
