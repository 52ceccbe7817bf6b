"""The models against the published designs: who sees whom, padding, and the recurrent updates."""

# ruff: noqa: E402

from itertools import product

import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.lerobot

from robomme_data.training.baselines.model import BaselineModel
from robomme_data.training.baselines.record import BaselineRecord
from robomme_data.training.baselines.recurrent import RecurrentMemoryTransformer
from robomme_data.training.baselines.recurrent import TestTimeTraining as Ttt
from robomme_data.training.baselines.tensors import TEXT_WIDTH, encode_text, make_tensors
from robomme_data.training.baselines.transformer import Tokens, Transformer

WIDTH = 16
INTEGRATIONS = ("context", "modulator", "expert")
PARTS = ("memory", "images", "text", "actions")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def shaken(module):
    """Some weights start at or near zero, where they would hide a wrong path."""
    for weight in module.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return module


def reaches(output, inputs):
    gradients = torch.autograd.grad(
        (output * torch.randn_like(output)).sum(), inputs, retain_graph=True, allow_unused=True
    )
    return [gradient is not None and bool(gradient.any()) for gradient in gradients]


def run(transformer):
    """Two tokens of each part."""
    parts = [torch.randn(1, 2, WIDTH, requires_grad=True) for _ in PARTS]
    memory = Tokens(parts[0], torch.ones(1, 2, dtype=bool))
    prefix = transformer.encode_prefix(memory, *parts[1:3])
    return parts, prefix, transformer(parts[3], torch.randn(1, WIDTH), prefix, memory)


def seen_by(output, parts):
    return {name for name, is_seen in zip(PARTS, reaches(output, parts), strict=True) if is_seen}


@pytest.mark.parametrize("integration", INTEGRATIONS)
def test_who_attends_to_whom(integration):
    parts, prefix, _ = run(shaken(Transformer(WIDTH, 2, integration)))
    after_one_attention = [seen_by(token, parts) for token in prefix.keys_and_values[1][0]]
    expected = [{"memory"}, {"images", "text"}, {"memory", "images", "text"}]
    if integration == "modulator":
        expected = [{"images", "text"}] * 2
    assert after_one_attention == [seen for seen in expected for _ in range(2)]

    parts, _, actions = run(shaken(Transformer(WIDTH, 1, integration)))
    assert seen_by(actions, parts) == set(PARTS)
    assert torch.autograd.grad(actions[0, 0, 0], parts[3])[0][0, 1].any()  # a later action too


@pytest.mark.parametrize("integration", ["context", "expert"])
def test_only_the_expert_gives_memory_its_own_weights(integration):
    transformer = shaken(Transformer(WIDTH, 2, integration))
    keys = run(transformer)[1].keys_and_values[1][0]
    shared = list(transformer.encoder.parameters())
    assert set(reaches(keys[:2], shared[:1] + shared[-2:])) == {integration == "context"}
    assert all(reaches(keys[2:], shared))


def test_the_modulator_changes_only_what_the_feed_forward_layer_reads():
    transformer = shaken(Transformer(WIDTH, 2, "modulator"))
    for layer in transformer.action_expert:
        layer.feed_forward[-1].weight.data.zero_()
    parts, _, actions = run(transformer)
    assert seen_by(actions, parts) == {"images", "text", "actions"}


def make_record(memory, integration):
    settings = {"action_horizon": 4, "grid": 2, "width": WIDTH, "depth": 2, "steps": 1, "batch_size": 1}
    settings |= {"learning_rate": 1, "focus": 0, "seed": 0, "memory": memory, "integration": integration}
    settings |= {"history_noise": 0, "subtask_weight": 0, "history_grid": 2}
    return BaselineRecord(
        settings=settings, cameras={"a": (64, 3)}, state_width=2, action_width=2, held_out=[], buffer={}
    )


def act(model, batch):
    with torch.no_grad():
        return model.predict_actions(batch, torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("memory", "integration"), list(product(["framesamp", "tokendrop", "ttt", "rmt"], INTEGRATIONS))
)
def test_padding_changes_nothing(memory, integration):
    model, key = shaken(BaselineModel(make_record(memory, integration))), "history.features.a"
    steps = torch.arange(12).repeat(3, 1)
    steps[0, [0, 1, 5, 11]] = steps[2] = -1
    batch = {"observation.state": torch.randn(3, 2), "observation.features.a": torch.randn(3, 64, 3)}
    batch |= {"task": torch.zeros(3, TEXT_WIDTH), "history.steps": steps, key: torch.randn(3, 12, 64, 3)}
    if memory == "tokendrop":
        batch |= {key: torch.randn(3, 12, 3), "history.positions": steps.clone()}
    actions = act(model, batch)
    assert actions.isfinite().all()

    def with_noise(where):
        features = batch[key].clone()
        features[where] += 10 * torch.randn_like(features[where])
        return act(model, batch | {key: features})

    assert torch.equal(with_noise(steps < 0), actions)
    assert not torch.allclose(with_noise(steps == 2)[:2], actions[:2], atol=1e-5)
    # The first row alone, with its padding taken out. The modulator's positions count slots, as published.
    if integration != "modulator" or memory in ("ttt", "rmt"):
        alone = {
            name: rows[:1, steps[0] >= 0] if "history" in name else rows[:1] for name, rows in batch.items()
        }
        noisy, time = torch.randn(3, 4, 2), torch.full((3, 1, 1), 0.5)
        padded = model.denoise(noisy, time, model.encode(batch))[0]
        assert torch.allclose(
            model.denoise(noisy[:1], time[:1], model.encode(alone))[0], padded[:1], atol=1e-4
        )


@pytest.mark.parametrize(("memory", "integration"), list(product(["ttt", "rmt"], INTEGRATIONS)))
@pytest.mark.parametrize("frames", [0, 3])
def test_slots_that_are_padding_in_the_whole_batch_are_left_out(memory, integration, frames):
    record, key = make_record(memory, integration), "history.features.a"
    steps = torch.full((2, 12), -1)
    steps[0, 12 - frames :] = torch.arange(frames)
    batch = {"observation.state": torch.randn(2, 2), "observation.features.a": torch.randn(2, 64, 3)}
    batch |= {"history.steps": steps, key: torch.randn(2, 12, 64, 3)}
    arrays = {name: tensor.numpy() for name, tensor in batch.items()}
    trimmed = make_tensors(arrays | {"task": ["", ""]}, record, "cpu")
    assert trimmed[key].shape[1] == max(frames, 1)
    model = shaken(BaselineModel(record))
    assert torch.allclose(act(model, trimmed), act(model, trimmed | batch), atol=1e-4)


@pytest.mark.parametrize(("highest_rate", "is_clipped"), [(0.01, False), (100, True)])
def test_ttt_takes_the_gradient_step_that_autograd_gives(highest_rate, is_clipped):
    ttt = shaken(Ttt(WIDTH)).double()
    weight, bias = (torch.randn(3, 2, rows, 8, dtype=torch.double, requires_grad=True) for rows in (8, 1))
    key, target = torch.randn(2, 3, 2, 5, 8, dtype=torch.double)
    rate = highest_rate * torch.rand(3, 2, 5, 1, dtype=torch.double)
    z = key @ weight + bias
    output = z / (z.square().mean(-1, keepdim=True) + 1e-8).sqrt() * (1 + ttt.scale) + ttt.shift
    gradients = torch.autograd.grad((rate * (output - target).square() / 2).sum(), [weight, bias])
    for before, after, gradient in zip(
        (weight, bias), ttt.take_gradient_step(weight, bias, key, target, rate), gradients, strict=True
    ):
        size = gradient.norm(dim=(-2, -1), keepdim=True)
        assert bool((size > 5).all()) == is_clipped
        assert torch.allclose(after, before - gradient * (5 / size).clamp(max=1), atol=1e-12)


def test_ttt_keeps_eight_frames_and_learns_from_those_before_each():
    frames = torch.randn(1, 10, 1, WIDTH, requires_grad=True)
    tokens = shaken(Ttt(WIDTH))(frames, torch.ones(1, 10, dtype=bool)).values[0]
    assert len(tokens) == 8
    for slot, token in enumerate(tokens):
        (gradient,) = torch.autograd.grad(token[0], frames, retain_graph=True)
        assert gradient.flatten(2)[0].any(1).tolist() == [frame <= slot + 2 for frame in range(10)]


@pytest.mark.parametrize("kind", ["ttt", "rmt"])
def test_a_padded_frame_leaves_the_recurrent_state_alone(kind):
    recurrence = shaken(Ttt(WIDTH) if kind == "ttt" else RecurrentMemoryTransformer(WIDTH, 2))
    frames, is_real = torch.randn(1, 12, 2, WIDTH), torch.arange(12)[None] >= 3
    padded, plain = recurrence(frames, is_real), recurrence(frames[:, 3:], is_real[:, 3:])
    assert torch.allclose(padded.values, plain.values, atol=1e-5)


def test_a_text_keeps_its_order_and_its_point():
    assert (encode_text("red then blue") != encode_text("blue then red")).any()
    here, there = encode_text("pick at <128, 0>"), encode_text("pick at <192, 256>")
    assert (there - here).tolist() == [0] * (TEXT_WIDTH - 2) + [4, 16]
