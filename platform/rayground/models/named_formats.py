"""The answer formats of published models. Prompts and pixel limits are their authors', stray spaces included.

A model whose own prompt gives only a point also has a `-box` format, which is ours, and which it gets as a teacher.
"""

from dataclasses import replace

from rayground.errors import UserError
from rayground.models.answer_format import AnswerFormat

_MAI_UI = AnswerFormat(
    instructions=(
        "You are a GUI grounding agent. \n## Task\nGiven a screenshot and the user's grounding instruction. Your task "
        "is to accurately locate a UI element based on the user's instructions.\nFirst, you should carefully examine "
        "the screenshot and analyze the user's instructions,  translate the user's instruction into a effective "
        "reasoning process, and then provide the final coordinate.\n## Output Format\nReturn a json object with a "
        "reasoning process in <grounding_think></grounding_think> tags, a [x,y] format coordinate within "
        "<answer></answer> XML tags:\n<grounding_think>...</grounding_think>\n<answer>\n"
        '{"coordinate": [x,y]}\n</answer>\n## Input instruction\n'
    ),
    request="{description}\n",
    order="text_first",
    boxes=False,
    syntax="tagged",
    reasoning=True,
    max_tokens=256,
    max_pixels=6_553_600,
    cell=32,
)
_QWEN3_VL = AnswerFormat(
    instructions="",
    request="Locate every instance that belongs to the following categories: '{description}'. "
    "Report bbox coordinates in JSON format.",
    syntax="qwen",
    max_tokens=256,
    max_pixels=16_777_216,
    cell=32,
)
_QWEN25_VL = replace(
    _QWEN3_VL,
    request="Locate the {description} in the image and output the coordinates in JSON format.",
    space="pixels",
    min_pixels=3136,
    max_pixels=12_845_056,
    cell=28,
)
_UI_VENUS_1 = replace(
    _QWEN25_VL,
    request="Outline the position corresponding to the instruction: {description}. "
    "The output should be only [x1,y1,x2,y2].",
    syntax="list",
    max_tokens=64,
    min_pixels=2_000_000,
    max_pixels=4_800_000,
)
_UI_VENUS_15 = replace(
    _QWEN3_VL,
    request="Output the center point of the position corresponding to the following instruction: \n{description}. \n\n"
    "The output should just be the coordinates of a point, in the format [x,y]. Additionally, if the task is "
    "infeasible (e.g., the task is not related to the image), the output should be [-1,-1].",
    syntax="list",
    boxes=False,
    drop_full_stop=True,
    max_tokens=64,
)
_UGROUND = AnswerFormat(
    instructions="",
    request=(
        "\n  Your task is to help the user identify the precise coordinates (x, y) of a specific area/element/object "
        "on the screen based on a description.\n\n  - Your response should aim to point to the center or a "
        "representative point within the described area/element/object as accurately as possible.\n  - If the "
        "description is unclear or ambiguous, infer the most relevant area or element based on its likely context or "
        "purpose.\n  - Your answer should be a single string (x, y) corresponding to the point of the interest.\n\n"
        "  Description: {description}\n\n  Answer:"
    ),
    syntax="tuple",
    boxes=False,
    min_pixels=3136,
    max_pixels=1344 * 1344,
    cell=28,
)

NAMED_FORMATS = {
    "slides": AnswerFormat(),
    "mai-ui": _MAI_UI,
    "mai-ui-box": replace(
        _MAI_UI,
        instructions=_MAI_UI.instructions.replace(
            "coordinate within", "coordinate and its bounding box within"
        ).replace("[x,y]}", '[x,y], "bbox_2d": [x1,y1,x2,y2]}'),
        boxes=True,
    ),
    # MAI-UI has no grounding prompt of its own without thinking, so this is the slide model card's.
    "mai-ui-no-think": AnswerFormat(order="text_first", max_pixels=_MAI_UI.max_pixels, cell=32),
    "ui-venus-1.0": _UI_VENUS_1,
    "ui-venus-1.0-72b": replace(
        _UI_VENUS_1,
        request='Output the bounding box in the image corresponding to the instruction "{description}" with grounding. '
        "The output should be only [x1,y1,x2,y2].",
    ),
    "ui-venus-1.5": _UI_VENUS_15,
    "ui-venus-1.5-box": replace(
        _UI_VENUS_15,
        request="Output the center point and the bounding box of the position corresponding to the following "
        "instruction: \n{description}. \n\nThe output should just be the coordinates, in the format "
        "[x,y], [x1,y1,x2,y2].",
        boxes=True,
    ),
    # granite-docling has no prompt for grounding. This is its own notation for boxes, on one 512 px tile.
    "doctags": AnswerFormat(
        instructions="", request="{description}", space="grid500", syntax="doctags", max_pixels=512**2, max_tokens=24
    ),
    "qwen2.5-vl": _QWEN25_VL,
    "qwen3-vl": _QWEN3_VL,
    "uground": _UGROUND,
    "uground-box": replace(
        _UGROUND,
        request="Give the bounding box of the area, element or object on the screen that is described below, as a "
        "single string (x1, y1, x2, y2).\n\nDescription: {description}\n\nAnswer:",
        boxes=True,
    ),
}


def named_format(name: str) -> AnswerFormat:
    if name not in NAMED_FORMATS:
        raise UserError(f"there is no answer format {name!r}; choose one with --format: {', '.join(NAMED_FORMATS)}")
    return NAMED_FORMATS[name]
