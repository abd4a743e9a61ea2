"""A BusterNet recipe that takes minutes on one core. It produces the shipped weights.

The network and the three stages are the paper's. The ImageNet layers stay frozen and run once per
sample, and most steps train only the low-resolution blocks of the decoders.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from clonespot.models.baselines.busternet import Branch, BusterNet
from clonespot.models.baselines.layers import BnInception, SelfCorrelation
from clonespot.models.baselines.postprocessing import PRISTINE
from clonespot.models.baselines.preprocessing import to_input_tensor
from clonespot.models.baselines.vgg import BLOCK3_POOL, BLOCK4_POOL
from clonespot.models.device import autocast_half
from clonespot.training.baselines import losses, samples
from clonespot.training.baselines.busternet import FINE_TUNING_LEARNING_RATE, LEARNING_RATE
from clonespot.training.baselines.descriptor import LinearDescriptor, compute_matching_loss
from clonespot.training.baselines.forgeries import MILD_CLONES
from clonespot.training.baselines.losses import Example, from_cache_format, to_cache_format
from clonespot.training.baselines.splits import SPLIT_NAMES, generate_splits
from clonespot.training.baselines.trainer import sample_batch
from clonespot.training.loop import OptimizationConfig
from clonespot.training.run import Run

SAMPLE_COUNTS = 2000, 250, 250  # training, validation, test
# A decoder's input channels are so correlated that training on all of them converges slowly.
PRINCIPAL_COMPONENT_COUNT = 32
COARSE_BLOCK_COUNT, COARSE_CHANNELS = 3, 12  # the blocks up to a quarter of the input resolution
ADAM = OptimizationConfig(torch.optim.Adam)


def train_busternet(run: Run, model: BusterNet) -> list[np.ndarray]:
    """Train `model` and return the test shards."""
    mani_det, simi_det = model.mani_det, model.simi_det
    mani_det.trunk.load_imagenet_weights(BLOCK4_POOL)
    simi_det.trunk.load_imagenet_weights(BLOCK3_POOL)
    generate_record = partial(samples.generate_record, model.input_size, MILD_CLONES, None)
    *splits, test_shards = generate_splits(run, "", generate_record, SAMPLE_COUNTS)
    model.to(run.device)

    def extract_stem_features(shard: np.ndarray) -> np.ndarray:
        with autocast_half(run.device):
            images = (to_input_tensor(pixels[None], run.device) for pixels in shard["pixels"])
            return np.concatenate(
                [to_cache_format(mani_det.trunk(image, 0, BLOCK3_POOL)) for image in images]
            )

    stem_splits = [
        run.transform_shards(f"{name}-stem", extract_stem_features, shards)
        for name, shards in zip(SPLIT_NAMES, splits, strict=False)
    ]
    descriptor = _train_descriptor(run, splits[0], stem_splits[0]).to(run.device)
    descriptor.export_weights(list(simi_det.trunk.features[BLOCK3_POOL:]))

    def encode_similarity(stem_features: Tensor) -> Tensor:
        encoded: Tensor = simi_det.feature_transform(descriptor(stem_features))
        return encoded

    encode_manipulation = partial(mani_det.encode, start_layer=BLOCK3_POOL)
    mani_adapter = _PcaAdapter(run, "mani-det", mani_det, encode_manipulation, stem_splits)
    simi_adapter = _PcaAdapter(run, "simi-det", simi_det, encode_similarity, stem_splits)
    training_examples, validation_examples = map(
        losses.build_examples, splits, mani_adapter.input_splits, simi_adapter.input_splits
    )

    def train_stage(
        name: str,
        modules: list[nn.Module],
        compute_loss: Callable[[Sequence[Example]], Tensor],
        step_count: int,
        batch_size: int,
        learning_rate: float = LEARNING_RATE,
    ) -> None:
        def compute_step_loss(rng: Generator) -> Tensor:
            batch = sample_batch(training_examples, batch_size, rng)
            return compute_loss([_augment_example(example, rng) for example in batch])

        module = losses.freeze_all_except(model.to(run.device), modules)
        run.fit(name, module, compute_step_loss, step_count, learning_rate, config=ADAM)

    for name, branch, coarse_step_count, fine_step_count in (
        ("mani-det", mani_det, 500, 100),
        ("simi-det", simi_det, 1500, 160),
    ):
        blocks, coarse_head = list(branch.decoder.blocks), nn.Conv2d(COARSE_CHANNELS, 1, 1)
        for head in (coarse_head, branch.head):
            nn.init.constant_(head.get_parameter("bias"), -2)  # most pixels are pristine
        train_stage(
            f"{name}-coarse",
            [*blocks[:COARSE_BLOCK_COUNT], coarse_head],
            partial(losses.compute_auxiliary_loss, branch, coarse_head, COARSE_BLOCK_COUNT),
            coarse_step_count,
            batch_size=8,
        )
        train_stage(
            name,
            [*blocks[COARSE_BLOCK_COUNT:], branch.head],
            partial(losses.compute_auxiliary_loss, branch, branch.head, None),
            fine_step_count,
            batch_size=4,
        )

    compute_main_loss = partial(losses.compute_main_loss, model, False)
    nn.init.constant_(model.fusion.classifier.get_parameter("bias")[PRISTINE], 2)
    train_stage("fusion", [model.fusion], compute_main_loss, step_count=160, batch_size=4)
    train_stage(
        "everything",
        [mani_det.decoder, simi_det.decoder, model.fusion],
        compute_main_loss,
        step_count=16,
        batch_size=8,
        learning_rate=FINE_TUNING_LEARNING_RATE,
    )
    _calibrate_bias(model.to(run.device), validation_examples)
    mani_adapter.fold_projection()
    simi_adapter.fold_projection()
    model.cpu()
    return test_shards


def _train_descriptor(
    run: Run, shards: list[np.ndarray], stem_shards: list[np.ndarray]
) -> LinearDescriptor:
    descriptor = LinearDescriptor(from_cache_format(stem_shards[0], torch.device("cpu")))
    self_correlation = SelfCorrelation()
    examples = [
        example
        for shard, stem_shard in zip(shards, stem_shards, strict=True)
        for example in zip(shard, stem_shard, strict=True)
    ]

    def compute_loss(rng: Generator) -> Tensor:
        batch = sample_batch(examples, 8, rng)
        records, features = (np.stack(column) for column in zip(*batch, strict=True))
        with autocast_half(run.device):
            correlation = self_correlation(descriptor(from_cache_format(features, run.device)))
        classes = run.to_tensor(records["classes"]).float()
        pristine = functional.max_pool2d(classes, samples.FEATURE_STRIDE) == PRISTINE
        return compute_matching_loss(correlation, run.to_tensor(records["origins"]), pristine)

    run.fit("descriptor", descriptor, compute_loss, 800, LEARNING_RATE, config=ADAM)
    return descriptor


class _PcaAdapter:
    """Makes a branch's decoder take whitened principal components, until `fold_projection`."""

    def __init__(
        self,
        run: Run,
        name: str,
        branch: Branch,
        encode: Callable[[Tensor], Tensor],
        stem_splits: list[list[np.ndarray]],
    ) -> None:
        @torch.no_grad()
        def encode_shard(shard: np.ndarray) -> Tensor:
            with autocast_half(run.device):
                encoded = [encode(from_cache_format(stem[None], run.device)) for stem in shard]
            return torch.cat(encoded).float().movedim(1, -1)

        def fit_projection(shard: np.ndarray) -> np.ndarray:
            vectors = encode_shard(shard).flatten(0, 2).double()
            eigenvalues, eigenvectors = torch.linalg.eigh(vectors.T @ vectors / len(vectors))
            whitening = eigenvectors * eigenvalues.clamp(min=1e-9 * eigenvalues[-1]).rsqrt()
            return np.asarray(whitening[:, -PRINCIPAL_COMPONENT_COUNT:].float().numpy(force=True))

        def project_shard(shard: np.ndarray) -> np.ndarray:
            return (encode_shard(shard).numpy(force=True) @ self.projection).astype(np.float16)

        (self.projection,) = run.transform_shards(
            f"{name}-axes", fit_projection, stem_splits[0][:1]
        )
        self.input_splits = [
            run.transform_shards(f"{split_name}-{name}", project_shard, shards)
            for split_name, shards in zip(SPLIT_NAMES, stem_splits, strict=False)
        ]
        self.branch = branch
        self.original_norm, self.original_block = branch.norm, branch.decoder.blocks[0]
        branch.norm = nn.Identity()
        branch.decoder.blocks[0] = BnInception(PRINCIPAL_COMPONENT_COUNT, 8)

    def fold_projection(self) -> None:
        """Restore the published architecture, with the projection folded into the first block."""
        state = self.branch.decoder.blocks[0].cpu().state_dict()
        for key in [key for key in state if state[key].ndim == 4]:
            state[key] = torch.einsum("okyx,ck->ocyx", state[key], torch.tensor(self.projection))
        self.original_block.load_state_dict(state)
        if isinstance(norm := self.original_norm, nn.BatchNorm2d):
            norm.get_buffer("running_var").fill_(1 - norm.eps)  # makes it the identity
        self.branch.norm = self.original_norm.eval()
        self.branch.decoder.blocks[0] = self.original_block.eval()


def _augment_example(example: Example, rng: Generator) -> Example:
    """Apply one random flip and rotation by a multiple of 90 degrees to all fields."""
    rotation_count, flipped = int(rng.integers(4)), rng.random() < 0.5
    return Example(
        *(np.rot90(field[::-1] if flipped else field, rotation_count) for field in example)
    )


@torch.no_grad()
def _calibrate_bias(model: BusterNet, validation_examples: Sequence[Example]) -> None:
    """Shift the pristine class's bias to maximize protocol B's F1 at a threshold of 0.5."""
    shifts = torch.linspace(-1, 3, 17)
    f1_sums = torch.zeros_like(shifts)
    for example in validation_examples:
        logits = losses.compute_main_logits(model, [example])[0].cpu()
        cloned = torch.tensor(example.classes != PRISTINE)
        predicted = logits[PRISTINE + 1 :].logsumexp(0) + shifts[:, None, None] > logits[PRISTINE]
        true_positives = (predicted & cloned).count_nonzero((1, 2))
        total_area = predicted.count_nonzero((1, 2)) + cloned.sum()
        f1_sums += 2 * true_positives / total_area.clamp(min=1)
    model.fusion.classifier.get_parameter("bias")[PRISTINE] -= shifts[f1_sums.argmax()].item()
