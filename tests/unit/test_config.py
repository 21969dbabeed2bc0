import pytest

from rayground.config import Config
from rayground.errors import UserError
from rayground_jobs.recipes import load_recipe, shipped


def test_dotted_keys_override_a_recipe(tmp_path):
    (tmp_path / "mine.yaml").write_text("sft:\n  learning_rate: 2e-5\n  zero: 3\ngrpo:\n  rewards: {iou: 2}\neval:\n")
    config = load_recipe(tmp_path / "mine.yaml", {"sft.zero": "1", "grpo.rewards.my.module:reward": 0.5})
    assert (config.sft.learning_rate, config.sft.zero) == (2e-5, 1)
    assert config.grpo.rewards == {"iou": 2, "my.module:reward": 0.5}
    assert config.grpo.learning_rate == Config().grpo.learning_rate == 1e-6


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sft.learning_rat": 1}, "did you mean sft.learning_rate"),
        ({"stf": {"steps": 1}}, "did you mean sft.steps"),
        ({"steps": 1}, "did you mean align.steps or sft.steps or grpo.steps"),
        ({"sft": 3}, "sft is a section"),
        ({"sft.steps": 0}, "sft.steps: input should be greater than 0"),
        ({"sft.optimizer": "muon"}, "needs zero: 0"),
        ({"grpo.samples": 1}, "grpo.samples"),
        ({"stages": ["sft", "sft"]}, "twice"),
    ],
)
def test_mistakes_name_the_key(changes, message):
    with pytest.raises(UserError, match=message):
        Config().updated(changes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sft: {steps: 1}\nsft: {zero: 1}", "line 2: the key sft stands twice"),
        ("sft:\n\tsteps: 1", "line 2"),
        ("- a", "not a recipe"),
    ],
)
def test_bad_recipe_files(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_recipe(tmp_path / "bad.yaml")


@pytest.mark.parametrize("name", shipped())
def test_a_resolved_recipe_loads_as_itself(name):
    config = load_recipe(name)
    assert Config().updated(config.model_dump()) == config
