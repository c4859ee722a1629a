import json
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from support import (
    COMMAND,
    PHOTO,
    ROOT,
    SAMPLE,
    difference,
    error,
    random_weights,
    reduced,
    reference,
    rows,
    save,
    tied_weights,
    upscale,
)

from upscale import UpscaleError
from upscale.engines.torch_module import evaluate
from upscale.networks.families.scffn import SCFFN
from upscale.networks.families.scnet import SCNet
from upscale.networks.symmetry import is_tied
from upscale.scoring.matlab import imresize
from upscale.training.batches import batches
from upscale.training.degrade import photo_input
from upscale.training.features import weave
from upscale.training.growth import carried_over, stays_tied, with_twin
from upscale.training.losses import absolute_loss, root_squared_loss
from upscale.training.pairs import Pairs
from upscale.training.parameters import Parameters, joined
from upscale.training.pictures import split
from upscale.training.pool import Mix, TilePool
from upscale.training.recipe import Recipe
from upscale.training.screens import screen_pair
from upscale.training.state import read_state
from upscale.training.ties import Ties
from upscale.weights.checkpoint import Checkpoint, read_checkpoint
from upscale.weights.manifest import BUNDLED

TINY = ("--channels", 16, "--blocks", 1, "-s", 2, "--batch", 4, "--patch", 12, "--threads", 1)


@pytest.fixture
def pictures():
    for index in range(4):
        save(f"pictures/{index}.png", np.rot90(SAMPLE, index)[: 256 - 40 * index])
    return Path("pictures")


def tied(path):
    checkpoint = read_checkpoint(Path(path))
    return is_tied(checkpoint.architecture.network, checkpoint.weights)


def pool_of(folder, **options):
    return TilePool(split([folder], None, pytest.fail)[0][0], **options)


def batch_of(pairs, count, *folders, weights=()):
    mix, random = Mix(split(folders, None, pytest.fail)[0], weights), np.random.default_rng(0)
    return [part / 255 for part in pairs.batch(mix.draw(count, random), random)]


def test_training_learns_logs_and_gives_a_model(pictures, photo):
    Path("pictures/bad.png").write_bytes(b"junk")
    save("held/a.png", SAMPLE[::-1])
    done = upscale(
        "train",
        pictures,
        *TINY,
        "--steps",
        150,
        "--shift",
        "shift4-cross",
        "--head",
        "nearest",
        "--validation",
        "held",
        "-o",
        "my.safetensors",
    )
    assert "bad.png" in done.stderr
    log = [json.loads(line) for line in Path("my.safetensors.log").read_text().splitlines()]
    assert (log[-1]["steps"], log[-1]["psnr"] > log[0]["psnr"] + 0.1) == (150, True)
    assert read_checkpoint(Path("my.safetensors")).architecture == SCNet(
        2, 16, 1, "nearest", "shift4-cross"
    )
    assert tied("my.safetensors")
    assert rows(photo, "-m", "my.safetensors")[0]["output"] == "photo_x2_my.png"
    assert "--resume" in error("train", pictures, "-o", "my.safetensors")


def test_a_killed_run_resumes_to_the_same_weights(pictures):
    args = ["train", pictures, *TINY, "--steps", 200, "--degrade", "photo"]
    upscale(*args, "-o", "whole.safetensors")
    process = subprocess.Popen(
        [COMMAND, *map(str, args), "-o", "cut.safetensors"], stderr=subprocess.DEVNULL
    )
    while not Path("cut.safetensors.state").exists():
        assert process.poll() is None
        time.sleep(0.005)
    process.kill()
    process.wait()
    assert not Path("cut.safetensors").exists()
    upscale("train", pictures, "-o", "cut.safetensors", "--resume", "--threads", 1)
    assert Path("cut.safetensors").read_bytes() == Path("whole.safetensors").read_bytes()


def test_a_training_checkpoint_of_format_1_still_resumes(pictures):
    shutil.copy(ROOT / "tests/formats/training-1.state", "old.safetensors.state")
    done = upscale("train", pictures, "-o", "old.safetensors", "--resume", "--steps", 21)
    assert ("step 21" in done.stderr, "step 20" in done.stderr) == (True, False)


def test_a_diverging_run_never_replaces_good_weights(pictures):
    Path("my.safetensors").write_bytes(b"good weights")
    shutil.copy(ROOT / "tests/formats/training-1.state", "my.safetensors.state")
    done = upscale(
        "train",
        pictures,
        *TINY,
        "--steps",
        60,
        "--rate",
        50,
        "-o",
        "my.safetensors",
        "--overwrite",
        status=1,
    )
    assert "diverged" in done.stderr
    assert Path("my.safetensors").read_bytes() == b"good weights"
    assert not Path("my.safetensors.state").exists()  # --resume must not take up the older run


def test_the_start_is_never_replaced(pictures):
    mine = shutil.copy(BUNDLED / "scnet-t-x2.safetensors", "my.safetensors")
    assert "never replaced" in error("train", pictures, "--init", mine, "-o", mine, "--overwrite")


def test_init_starts_from_a_named_model_and_time_ends_a_run(pictures):
    upscale(
        "train",
        pictures,
        "--init",
        "scnet-t",
        "-s",
        2,
        "--blocks",
        20,
        "--minutes",
        0.01,
        "--batch",
        1,
        "-o",
        "my.safetensors",
    )
    mine, original, _ = rows(
        "score", "-d", pictures, "-s", 2, "-m", "my.safetensors", "-m", "scnet-t"
    )
    assert mine["psnr"] == pytest.approx(original["psnr"], abs=0.3)
    assert read_checkpoint(Path("my.safetensors")).architecture == SCNet(2, 64, 20)


@pytest.mark.parametrize(
    "source",
    [SCNet(4, 16, 2), SCNet(3, 16, 3, "bilinear", "shift16"), SCNet(2, 8, 1, "direct")],
    ids=repr,
)
@pytest.mark.parametrize("growth", [{"channels": 48}, {"blocks": 7}, {"channels": 32, "blocks": 4}])
def test_a_grown_network_computes_the_same_function(source, growth):
    weights, target, picture = (
        random_weights(source),
        replace(source, **growth),
        PHOTO / np.float32(255),
    )
    grown = carried_over(Checkpoint(source, weights), target, 0)
    assert (
        difference(reference(target, grown, picture), reference(source, weights, picture)).max()
        < 1e-5
    )


@pytest.mark.parametrize(
    ("source", "kept"), [(SCNet(4, 16, 2), "body.1.conv2.weight"), (SCFFN(4), "second.weight")]
)
@pytest.mark.parametrize("scale", [2, 3, 8])
def test_another_scale_keeps_the_blocks(source, kept, scale):
    weights, target = random_weights(source), replace(source, scale=scale)
    carried = carried_over(Checkpoint(source, weights), target, 0)
    assert {name: tensor.shape for name, tensor in carried.items()} == target.network.shapes
    assert np.array_equal(carried[kept], weights[kept])


@pytest.mark.parametrize("target", [SCNet(4, 8, 2), SCFFN(4)], ids=repr)
def test_a_start_that_cannot_carry_over_is_refused(target):
    with pytest.raises(UpscaleError, match="change -m"):
        carried_over(Checkpoint(SCNet(4, 16, 2), random_weights(SCNet(4, 16, 2))), target, 0)


def test_the_shifts_gradient_is_right():
    architecture = SCNet(2, 16, 1, "direct", "shift16")
    weights = {
        name: torch.tensor(tensor).double() for name, tensor in random_weights(architecture).items()
    }
    picture = torch.tensor(PHOTO[None, :4, :5] / 255, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: evaluate(architecture.network, weights, x), picture)


@pytest.mark.parametrize("scale", [2, 3, 8])
def test_inputs_are_the_benchmarks_reduction_of_their_targets(pictures, scale):
    small, large = batch_of(Pairs(scale, 14, photo=False), 8, pictures)
    for patch, truth in zip(
        *((part * 255).round().byte().numpy() for part in (small, large)), strict=True
    ):
        gap = difference(patch, imresize(truth, 14, 14))[2:-2, 2:-2]  # the rim saw real context
        assert (gap.max() <= 1, gap.mean() < 0.02) == (True, True)


def test_an_unsmoothed_screens_truth_has_no_stroke_that_its_input_lacks():
    drawing = np.full((64, 64, 3), 255, np.uint8)
    drawing[:, 9], drawing[:, 40:48] = 0, 0  # too thin for the input, and thick enough
    pairs = [screen_pair(drawing, 4, np.random.default_rng(seed)) for seed in range(40)]
    unsmoothed = [truth for small, truth in pairs if np.ptp(small[:, :5]) == 0]
    assert 0 < len(unsmoothed) < len(pairs)
    assert all((np.ptp(truth[:, :20]), np.ptp(truth[:, 36:52])) == (0, 255) for truth in unsmoothed)


def test_colour_costs_more_in_a_grey_patch():
    grey = torch.full((1, 8, 8, 3), 0.5)
    pink, tint = grey + torch.tensor([0.2, 0, 0]), torch.tensor([0.05, 0, -0.05])
    for loss in (absolute_loss, root_squared_loss):
        assert loss(grey + tint, grey) > 2 * loss(pink + tint, pink)


def test_photo_inputs_are_damaged_but_in_place(pictures):
    clean, lossy = (batch_of(Pairs(2, 20, photo), 32, pictures)[0] for photo in (False, True))
    assert 1 / 255 < (clean - lossy).abs().mean() < (clean - lossy.roll(1, 1)).abs().mean() / 2


def test_a_large_folder_flows_through_a_bounded_pool(pictures):
    pool = pool_of(pictures, most_tiles=3)
    before = pool.tiles.copy()
    pool.refresh()
    assert (len(pool.tiles), np.array_equal(pool.tiles, before)) == (3, False)


def test_a_seed_repeats_on_pictures_too_large_for_the_pool():
    for index in range(3):
        save(f"large/{index}.bmp", np.roll(np.tile(SAMPLE, (4, 4, 1)), 50 * index, 1))
    for name in "ab":
        upscale("train", "large", *TINY, "--steps", 40, "--seed", 5, "-o", f"{name}.safetensors")
    assert Path("a.safetensors").read_bytes() == Path("b.safetensors").read_bytes()


def test_folders_are_drawn_from_by_their_weights():
    for index in range(2):
        save(f"black/{index}.png", np.zeros((192, 192, 3), np.uint8))
        save(f"white/{index}.png", np.full((192, 192, 3), 255, np.uint8))
    truth = batch_of(Pairs(2, 4, photo=False), 1000, Path("black"), Path("white"), weights=(1, 4))[
        1
    ]
    assert truth.mean() == pytest.approx(0.8, abs=0.04)
    job = "train", "black", "white", "-o", "a.safetensors", "--mix"
    assert "1 weight for 2 folders" in error(*job, "1", status=2)
    assert "positive numbers" in error(*job, "1,nan", status=2)


def test_batches_made_ahead_are_those_made_in_turn(pictures):
    mix, recipe = Mix(split([pictures], None, pytest.fail)[0], ()), Recipe(0.001, 4, 12)
    in_turn, ahead = (batches(mix, Pairs(2, 12, True), recipe, 7, threads) for threads in (0, 3))
    for one, other in islice(zip(in_turn, ahead, strict=True), 8):
        assert all(map(torch.equal, one, other))


def test_an_overflowed_gradient_counts_as_none():
    network = SCNet(2, 16, 1).network
    parameters = Parameters(network, random_weights(SCNet(2, 16, 1)), True, torch.device("cpu"))
    gradients = {name: torch.ones(shape) for name, shape in network.shapes.items()}
    for wild in (torch.inf, torch.nan):
        gradients["conv_hr.bias"][0] = wild
        own = parameters.own_gradients(gradients, joined(gradients.values()).norm())
        assert not joined(own.values()).any()


def test_threads_spoil_a_batch_as_one_does(pictures):
    one, many = (batch_of(Pairs(2, 20, True, threads=n), 16, pictures)[0] for n in (1, 4))
    assert torch.equal(one, many)


def test_spoiling_leaves_grey_grey():
    grey, random = np.dstack([SAMPLE[:64, :64, 0]] * 3), np.random.default_rng(0)
    spoiled = np.stack([photo_input(grey, 2, random) for _ in range(200)])
    assert np.ptp(spoiled, axis=3).max() <= 4  # WebP rounds its colour


def test_the_feature_loss_trains_and_resumes_on_the_hubs_network(pictures, hub):
    widths = {0: 64, 2: 64, 5: 128, 7: 128, 10: 256, 12: 256, 14: 256, 17: 512, 19: 512, 21: 512}
    random, tensors = torch.Generator().manual_seed(0), {}
    for (number, outputs), inputs in zip(widths.items(), [3, *widths.values()], strict=False):
        weight = torch.randn(outputs, inputs, 3, 3, generator=random) * (2 / 9 / inputs) ** 0.5
        tensors[f"features.{number}.weight"] = weight.half()
        tensors[f"features.{number}.bias"] = torch.zeros(outputs).half()
    hub.repository("timm/vgg16.tv_in1k").commit(
        {"model.safetensors": safetensors.torch.save(tensors)}
    )
    upscale("train", pictures, *TINY, "--steps", 4, "-o", "plain.safetensors")
    upscale("train", pictures, *TINY, "--steps", 3, "--features", 1, "-o", "a.safetensors")
    upscale("train", pictures, "--steps", 4, "--resume", "-o", "a.safetensors")
    plain, sharp = (read_state(Path(f"{name}.safetensors.state")) for name in ("plain", "a"))
    assert (sharp.recipe.features, sharp.progress.steps) == (1, 4)
    assert sharp.progress.loss > 1.5 * plain.progress.loss
    assert not torch.equal(*(state.tensors["conv_last.weight"] for state in (plain, sharp)))


def test_the_weave_penalty_sees_a_pattern_and_not_a_slope():
    truth, steps = torch.zeros(1, 96, 96, 3), torch.arange(96.0)[:, None]
    pattern, slope = (truth + error / 255 for error in (steps % 4, steps))
    assert weave(pattern, truth, 4) == pytest.approx(1 / 255, rel=0.01)
    assert weave(slope, truth, 4) < 0.03 / 255


def test_a_direct_head_carries_over_to_another_scale():
    source, picture = SCNet(4, 16, 2, "direct"), PHOTO / np.float32(255)
    weights, target = random_weights(source), replace(source, scale=2)
    carried = reference(target, carried_over(Checkpoint(source, weights), target, 0), picture)
    assert difference(carried, reduced(reference(source, weights, picture), 2)).max() < 1e-5


def test_a_resumed_run_sees_other_pictures_only_if_they_do_not_all_fit(pictures):
    for most_tiles, same in ((3, False), (100, True)):
        pools = [pool_of(pictures, steps_done=n, most_tiles=most_tiles).tiles for n in (0, 7)]
        assert np.array_equal(*pools) == same


def test_the_family_script_pauses_goes_on_and_shares_the_blocks(pictures):
    save("held/a.png", SAMPLE[::-1])
    script = [sys.executable, ROOT / "scripts/train_family.py", pictures, "held", "--no-bundle"]
    script += ["--only", "scnet-t", "--improve"]
    subprocess.run([*script, "--minutes", "10", "--pause-after", "0.001"], check=True)
    assert not Path("runs/scnet-t-x2.safetensors").exists()
    paused = read_state(Path("runs/scnet-t-x2.safetensors.state")).progress
    subprocess.run([*script, "--minutes", str(4 * (paused.seconds + 0.001) / 60)], check=True)
    assert read_state(Path("runs/scnet-t-x2.safetensors.state")).progress.steps == paused.steps + 1
    x2, x4 = (read_checkpoint(Path(f"runs/scnet-t-x{scale}.safetensors")) for scale in (2, 4))
    assert (x2.architecture, x4.architecture) == (SCNet(2), SCNet(4))
    assert np.array_equal(*(own.weights["body.7.conv1.weight"] for own in (x2, x4)))


def test_untied_weights_stay_untied(pictures):
    upscale("train", pictures, *TINY, "--steps", 3, "--untied", "-o", "a.safetensors")
    upscale(
        "train", pictures, *TINY, "--steps", 3, "--init", "a.safetensors", "-o", "b.safetensors"
    )
    assert (tied("a.safetensors"), tied("b.safetensors")) == (False, False)


@pytest.mark.parametrize(
    "architecture", [SCFFN(3), SCNet(4, 16, 2), SCNet(2, 16, 1, "bilinear", "shift16")], ids=repr
)
def test_tied_weights_turn_with_the_picture(architecture):
    weights, picture = tied_weights(architecture), PHOTO[:7, :9] / np.float32(255)
    turned = reference(architecture, weights, np.rot90(picture).copy())
    assert difference(turned, np.rot90(reference(architecture, weights, picture))).max() < 1e-5


def test_growth_keeps_the_ties_but_another_shift_does_not():
    source, target = SCNet(2, 16, 2), SCNet(2, 32, 3)
    start, picture = Checkpoint(source, tied_weights(source)), PHOTO / np.float32(255)
    assert stays_tied(start, target)
    assert not stays_tied(start, replace(target, shift="shift4-diag"))
    ties = Ties(target.network, torch.device("cpu"))
    grown = {
        n: ties.tied(n, torch.tensor(w)).numpy() for n, w in carried_over(start, target, 0).items()
    }
    assert (
        difference(
            reference(target, grown, picture), reference(source, start.weights, picture)
        ).max()
        < 1e-5
    )


def test_a_twin_is_the_mean_of_the_picture_and_its_transposition():
    source, picture = SCNet(3, 16, 2), PHOTO[:7, :9] / np.float32(255)
    weights = random_weights(source)
    plain = reference(source, weights, picture)
    transposed = reference(source, weights, picture.swapaxes(0, 1).copy()).swapaxes(0, 1)
    twin = with_twin(Checkpoint(source, weights))
    result = reference(twin.architecture, twin.weights, picture)
    assert difference(result, (plain + transposed) / 2).max() < 1e-5


def test_a_flat_held_out_picture_is_no_sign_of_divergence(pictures):
    save("sky/a.png", np.full((64, 64, 3), 200, np.uint8))
    upscale("train", pictures, *TINY, "--steps", 60, "--validation", "sky", "-o", "my.safetensors")
    assert read_checkpoint(Path("my.safetensors")).architecture == SCNet(2, 16, 1)
