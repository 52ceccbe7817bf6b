"""Result files as each evaluator lays them out. Outcomes are spelled `1` (success), `0` and `e` (error)."""

import json

from robomme_data import compare


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2), encoding="utf-8")
    return path


def table(path, first_seed=0, **tasks):
    rows = [f"{task},{first_seed + i},{each}" for task, text in tasks.items() for i, each in enumerate(text)]
    return write(path, "\n".join(["task,seed,success", *rows]))


def challenge(folder, episodes=4, finished=True, max_steps=1500, split="test", **tasks):
    words = {"1": "success", "0": "fail", "t": "timeout", "e": "error"}
    completed = {
        task: {i: {"outcome": words[each]} for i, each in enumerate(text)} for task, text in tasks.items()
    }
    config = {"num_episodes": episodes, "dataset": split, "max_steps": max_steps}
    return write(folder / "progress.json", {"config": config, "completed": completed, "finished": finished})


def mme_vla(folder, finished=True, **tasks):
    values = {"1": True, "0": False, "e": "error"}
    if finished:
        rates = {task: text.count("1") / len(text) for task, text in tasks.items()}
        write(
            folder / "log.json",
            {"success_rate": rates, "total_success_rate": sum(rates.values()) / len(rates)},
        )
    return write(
        folder / "progress.json",
        {task: dict(enumerate(map(values.get, text))) for task, text in tasks.items()},
    )


def rmbench(root, text, task="swap_T", policy="pi05", seed=0, day=1, finished=True):
    folder = root / task / policy / "demo_clean" / "last" / f"2026-03-0{day} 10:00:00"
    lines = [f"Eval log for {task} | {policy} | demo_clean | last", f"Timestamp: {folder.name}", ""]
    for i, each in enumerate(text):
        lines.append(
            f"episode_id={i}, seed={100000 * (1 + seed) + i}, result={'Success' if each == '1' else 'Fail'}"
        )
    if finished:
        rate = text.count("1") / len(text)
        write(
            folder / "_result.txt",
            f"{lines[1]}\n\nInstruction Type: unseen\n\nSuccess Rate: {rate}\n\nReward: 0.5\n",
        )
    return write(folder / "eval_log.txt", "\n".join(lines) + "\n")


def bare_rate(folder, rate, videos=0, name="_result.txt"):
    """As RMBench writes it through XPolicyLab."""
    for number in range(videos):
        write(folder / f"episode{number}.mp4", "")
    return write(
        folder / name, f"Timestamp: 2026-01-02_03-04-05_000006\n\nInstruction Type: unseen\n\n{rate}"
    )


def robodojo(root, successes, task="swap_T", episodes=50, seed=0):
    details = {
        i: {"layout_id": i, "success": i < successes, "score": 1.0 if i < successes else 0.5}
        for i in range(episodes)
    }
    folder = (
        root / "RoboDojo" / task / "pi05/arx_x5" / f"{seed}_ckpt_name=a,action_type=joint/2026-07-11_00-00-00"
    )
    return write(
        folder / "_result.json",
        {"success_rate": successes / episodes, "eval_time": episodes, "details": details},
    )


def cells(frame, *columns):
    return frame[list(columns)].to_numpy().tolist()


def summary(path, **options):
    """The rows of one run by task, and all notices as one text."""
    result = compare({"run": path}, **options)
    return result.summary.set_index("task"), "\n".join(result.notices)
