"""Each command: it calls its job, and words the result. A job's libraries are imported only when it runs."""

import argparse
import contextlib
import json
import sys
import threading
from collections.abc import Callable

from rayground.config import Config
from rayground.errors import UserError
from rayground_jobs import tables

Arguments = argparse.Namespace


def _demo(arguments: Arguments, config: Config) -> str:
    from rayground_jobs import demo

    summary = demo.demo(arguments.out, config, arguments.slides or demo.SLIDES)
    lines = [tables.table(summary)]
    if gain := summary.get("grpo_iou_gain"):
        lines.append("GRPO's gain in mean IoU: {gain:+.4f} (95% interval {low:+.4f} to {high:+.4f})".format(**gain))
    return "\n".join([*lines, f"Model: {arguments.out}/model", f"Picture: {arguments.out}/{demo.PICTURE}"])


def _train(arguments: Arguments, config: Config) -> str:
    from rayground_jobs import train

    return f"{tables.table(train.run(config, arguments.data, arguments.out))}\nModel: {arguments.out}/model"


def _ablate(arguments: Arguments, config: Config) -> str:
    from rayground_jobs.ablate import PLOT, ablate

    return f"{tables.intervals(ablate(config, arguments.data, arguments.out))}\nPlot: {arguments.out}/{PLOT}"


def _overhead(arguments: Arguments, config: Config) -> str:
    from rayground_jobs.ablate import overhead

    return tables.as_they_are(overhead(arguments.cell))


def _ingest(arguments: Arguments, config: Config) -> str:
    from rayground.data.dataset import SPLITS
    from rayground_jobs.ingest import ingest

    dataset = ingest(arguments.sources, arguments.out, config)
    sizes = ", ".join(f"{split} {dataset.count('images', split)}" for split in SPLITS)
    return f"{arguments.out}: {dataset.count('images')} images ({sizes}) with {dataset.count('items')} items"


def _label(arguments: Arguments, config: Config) -> str:
    from rayground_jobs.label import label

    report = label(arguments.data, arguments.out, config)
    lines, images, items = [tables.table(report["selectors"], tables.SELECTORS)], report["images"], report["items"]
    if (failed := report.get("annotation_failures")) is not None:
        lines.append(f"Annotation failed on {failed} of {images} images ({failed / images:.2%}).")
    for name, teacher in report["teachers"].items():
        lines.append(f"{name} gave no box for {teacher['failed_candidates']} of {items} items.")
    lines.append(f"The judge took {report['calls']['judge']} calls and failed on {report['judge_failures']} boxes.")
    return "\n".join([*lines, f"{arguments.out}: {report['labels']} of {items} items got a teacher's label"])


def _calibrate(arguments: Arguments, config: Config) -> str:
    from rayground_jobs.calibrate import calibrate

    views = calibrate(arguments.data, config, arguments.images)
    return json.dumps(views) if arguments.json else tables.table(views, tables.CALIBRATION)


def _preview(arguments: Arguments, config: Config) -> str:
    from rayground_jobs.preview import preview

    preview(arguments.data, arguments.page, config, arguments.images)
    return f"Page: {arguments.page}"


def _evaluate(arguments: Arguments, config: Config) -> str:
    from rayground_jobs import evaluate

    scores = evaluate.evaluate(arguments.model, arguments.data, config, arguments.predictions, arguments.controls)
    if arguments.json:
        return json.dumps(scores)
    if "cells" in scores:
        return (
            f"{tables.benchmark(scores)}\nImages were resized to at most {scores['settings']['max_pixels']:,} pixels."
        )
    rows = {**scores["by_type"], f"all of {scores['split']}": scores}
    judged = {f"{name}, {way}": row for name, each in rows.items() for way, row in each.get("judge", {}).items()}
    return tables.format_scores({**rows, **scores["controls"]}) + (
        "\n" + tables.table(judged, tables.JUDGED) if judged else ""
    )


def _score(arguments: Arguments, config: Config) -> str:
    from rayground_jobs.score import score

    scores = score(arguments.annotations, arguments.saved, config)
    counts = "Counted as misses: {invalid} invalid answers, {missing} rows with no prediction. Unknown ids: {unknown}."
    return json.dumps(scores) if arguments.json else f"{tables.benchmark(scores)}\n{counts.format_map(scores)}"


def _compare(arguments: Arguments, config: Config) -> str:
    from rayground_jobs.compare import compare

    result = compare(arguments.first, arguments.second, arguments.data, config)
    return json.dumps(result) if arguments.json else tables.table(result, tables.COMPARISON)


def _report(arguments: Arguments, config: Config) -> str:
    from rayground_jobs.report import report

    return f"Page: {report(arguments.run, arguments.out, arguments.data)}"


def _export(arguments: Arguments, config: Config) -> str:
    from rayground_jobs.export import export

    export(arguments.model, arguments.out, config)
    return f"Exported and verified: {arguments.out}"


def _ground(arguments: Arguments, config: Config) -> str:
    from rayground_jobs.ground import ground

    reply = ground(arguments.model, arguments.image, arguments.descriptions, config)
    if arguments.json:
        return json.dumps(reply)
    found = ("  ".join(f"{name} {value}" for name, value in result.items() if value) for result in reply["results"])
    pairs = zip(arguments.descriptions, found, strict=True)
    return "\n".join(f"{description}: {text or 'no valid answer'}" for description, text in pairs)


def _serve(arguments: Arguments, config: Config) -> str:
    from rayground_jobs.serve import serve

    with serve(arguments.model, arguments.port, config) as url, contextlib.suppress(KeyboardInterrupt):
        print(f"Serving {url}/v1/ground, with a page at {url}. Ctrl-C stops it.", file=sys.stderr)
        threading.Event().wait()
    return "Stopped."


def _plan(arguments: Arguments, config: Config) -> str:
    from rayground_jobs.plan import plan

    rows = plan(config, arguments.data)
    filled = {name: dict.fromkeys(tables.PLAN) | row for name, row in rows.items()}
    return json.dumps(rows) if arguments.json else tables.table(filled, tables.PLAN)


def _submit(arguments: Arguments, config: Config) -> str:
    from rayground_jobs.submit import submit

    return submit(config, arguments.data, arguments.out, arguments.dashboard)


def _jobs(arguments: Arguments, config: Config) -> str:
    from rayground_jobs import submit

    address, job = arguments.dashboard, arguments.job
    if arguments.action != "list" and not job:
        raise UserError(f"jobs {arguments.action} needs a job's id; `rayground jobs list` shows them")
    if arguments.action == "logs":
        return submit.logs(address, job).rstrip()
    if arguments.action == "stop":
        return f"{job} is saving a checkpoint and stopping." if submit.stop(address, job) else f"{job} is not running."
    return "\n".join(f"{name}  {each['status']}  {each['run']}" for name, each in submit.status(address, job).items())


def _scale(arguments: Arguments, config: Config) -> str:
    from rayground_jobs.scale import scale

    sizes = scale(arguments.run, arguments.rollouts, arguments.judges)
    return ", ".join(f"{name}: {sizes.get(name) or 'auto'}" for name in ("rollouts", "judges"))


def _doctor(arguments: Arguments, config: Config) -> str:
    from rayground_jobs.doctor import doctor

    lines, failed = [], False
    for node, findings in doctor(arguments.paths, config).items():
        lines += [node, *(f"  {verdict:<8} {check}: {detail}" for check, (verdict, detail) in findings.items())]
        failed |= any(finding.verdict == "failed" for finding in findings.values())
    if failed:
        raise UserError("\n".join(["a check failed", *lines]))
    return "\n".join(lines)


COMMANDS: dict[str, Callable[[Arguments, Config], str]] = {
    **dict.fromkeys(("run", "sft", "grpo"), _train),
    "demo": _demo,
    "ablate": _ablate,
    "overhead": _overhead,
    "ingest": _ingest,
    "label": _label,
    "calibrate": _calibrate,
    "preview": _preview,
    "eval": _evaluate,
    "score": _score,
    "compare": _compare,
    "report": _report,
    "export": _export,
    "ground": _ground,
    "serve": _serve,
    "plan": _plan,
    "submit": _submit,
    "jobs": _jobs,
    "scale": _scale,
    "doctor": _doctor,
}
