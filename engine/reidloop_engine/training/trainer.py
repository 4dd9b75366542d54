"""The training loop, which can stop after any step and go on in another process."""

import copy
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch.nn import functional

from reidloop_engine.data.image_set import ImageSet
from reidloop_engine.data.images import decode
from reidloop_engine.linking.site import Links
from reidloop_engine.networks import inference, tensor_file
from reidloop_engine.networks.embedder import Embedder, Identifier
from reidloop_engine.networks.transformer import use_plain_attention
from reidloop_engine.recipes.schema import ReplayRecipe
from reidloop_engine.runtime import LateReader, Runtime, memory_limited_by
from reidloop_engine.starter.weights import starter_fits
from reidloop_engine.training.batches import make_batches, prefetch
from reidloop_engine.training.objective import TERMS, Batch, Regularisers, pass_loss
from reidloop_engine.training.optimizers import make_optimizer
from reidloop_engine.training.schedule import checkpoint_steps, learning_rate_factor
from reidloop_engine.training.task import Person, Task

COUNTED_OF_A_PERSON = 8  # More images of the same person add little.
NEARLY_THE_STARTER = 0.9  # of the weights, which a handful of people leave

# Each row of a classifier starts as its person's normalised mean embedding (DASK).


def pooled_features(
    embedder: Embedder, images: Iterable[tuple[ImageSet, int]], runtime: Runtime
) -> torch.Tensor:
    decoded = (decode(found.read(index)) for found, index in images)
    return torch.cat([batch.pooled for batch in inference.features(embedder.eval(), decoded, runtime)])


def sample_people(
    embedder: Embedder, people: Sequence[Person], each: int, runtime: Runtime
) -> tuple[torch.Tensor, torch.Tensor]:
    """The pooled features of up to `each` images a person, and their labels."""
    samples = [(one, index) for one in people for index in one.indices[:: -(-len(one.indices) // each)]]
    pooled = pooled_features(embedder, ((one.images, index) for one, index in samples), runtime)
    return pooled, torch.tensor([one.label for one, _ in samples], device=runtime.device)


def set_neck(embedder: Embedder, pooled: torch.Tensor) -> None:
    """An unset neck would leave in what all people share."""
    embedder.neck.running_var, embedder.neck.running_mean = torch.var_mean(pooled, dim=0)


@torch.no_grad()
def set_rows(
    model: Identifier, centres: torch.Tensor | None, pooled: torch.Tensor, labels: torch.Tensor
) -> None:
    """The rows that `labels` name, and the same rows of the centre loss's `centres`."""
    rows, places, counts = labels.unique(return_inverse=True, return_counts=True)
    means = pooled.new_zeros(len(rows), pooled.shape[1]).index_add_(0, places, pooled) / counts[:, None]
    embeddings = model.embedder.neck(means)
    for branch in model.embedder.backbone.branches:
        model.classifier.weight[rows, branch.columns] = functional.normalize(embeddings[:, branch.columns])
    if centres is not None:
        centres[rows] = means


def kept_share(replay: ReplayRecipe, people: Sequence[Person]) -> float:
    """A few images are soon learned by heart, so the trained weights count in proportion to their number."""
    share = replay.previous_weights_share
    images = sum(min(len(person.indices), COUNTED_OF_A_PERSON) for person in people)
    return share / (share + (1 - share) * min(1, images / replay.enough_images))


def average_weights(embedder: Embedder, previous: Embedder, share: float) -> Embedder:
    """Move the trained weights `share` of the way back to the previous ones (DASK)."""
    averaged = copy.deepcopy(embedder)
    for ours, theirs in zip(averaged.state_dict().values(), previous.state_dict().values(), strict=True):
        if ours.is_floating_point():
            ours.lerp_(theirs, share)
    return averaged


class Trainer:
    links: Links | None = None  # the latest, where the site has tracks that nobody named

    @memory_limited_by("network.backbone")
    def __init__(self, task: Task, start: Embedder, steps: int, runtime: Runtime, *, first: bool) -> None:
        """`start` is the pretrained backbone for the `first` update of a lineage, and the parent after."""
        self.task, self.steps, self.runtime = task, steps, runtime
        self.start = runtime.place(start).eval()
        self.previous = None if first else self.start
        self.teacher = runtime.place(task.teacher).eval() if task.teacher else self.previous
        self.model = runtime.place(Identifier(copy.deepcopy(start), task.classes))
        if runtime.device.type == "cpu":
            for network in filter(None, (self.model, self.teacher)):
                use_plain_attention(network)
        if task.recipe.train.compile:
            for block in self.model.embedder.backbone.blocks():
                block.compile()
        for style in filter(None, (task.style, task.previous_style)):
            runtime.place(style).eval()
        self.optimizer = make_optimizer(self.model, task.recipe.train, runtime)
        self.regularisers = Regularisers(task, start).to(runtime.device)
        self.step = 0
        self.terms: dict[str, float] = {}  # the parts of the loss that `run` gave last
        self._terms = torch.zeros(len(TERMS), device=runtime.device)

    def run(self) -> Iterator[float]:
        """Train to the last step, giving each step's loss. On a GPU, it is that of the step before."""
        losses = LateReader()
        with memory_limited_by("train.people_per_batch", "replay.people_per_batch"):
            for loaded in (one for steps in self._stretches() for one in prefetch(self.task, steps)):
                batches = make_batches(self.task, loaded, self.step, self.runtime)
                figures = losses.read(torch.cat([self.take_step(batches)[None], self._terms]))
                tensor_file.require_finite(figures[0])
                self.terms = dict(zip(TERMS, figures[1:].tolist(), strict=True))
                yield figures[0].item()

    def take_step(self, batches: Sequence[Batch]) -> torch.Tensor:
        """Nothing in here reads a value from the device."""
        recipe = self.task.recipe
        factor = learning_rate_factor(recipe.train, self.step, self.steps, len(self.task.images))
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * factor
        self.model.train()
        if recipe.replay.frozen_neck and self.previous is not None:
            self.model.embedder.neck.eval()
        self.regularisers.begin_step(self.step, self.steps)
        total, terms = torch.zeros((), device=self.runtime.device), self._terms.zero_()
        # Figures teach only what a teacher makes of them, and fewer than three have no pairs to compare.
        if self.previous is None:
            batches = [one for one in batches if len(one.labels) or (self.teacher and len(one.pixels) > 2)]
        for together in [batches] if recipe.replay.one_pass else [[batch] for batch in batches]:
            loss = pass_loss(
                self.model,
                self.teacher,
                together,
                recipe,
                self.runtime,
                self.regularisers,
                terms,
                is_new_lineage=self.previous is None,
            )
            loss.backward()
            total += loss.detach()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.step += 1
        return total

    @property
    def at_checkpoint(self) -> bool:
        """Whether condensation wants `model` as it is now."""
        return self.step in checkpoint_steps(self.steps, self.task.recipe.memory.checkpoints)

    def result(self) -> Embedder:
        recipe, people, is_first = self.task.recipe, self.task.new_people, self.previous is None
        # A bare backbone knows nothing of people that would be worth keeping.
        share = 0 if is_first and not starter_fits(recipe.network) else kept_share(recipe.replay, people)
        averaged = average_weights(self.model.embedder, self.start, share).eval()
        # The starter's neck is set for drawn people, which still serves better than a handful of real ones.
        if is_first and 0 < share < NEARLY_THE_STARTER:
            each = recipe.train.images_per_classifier_row
            set_neck(averaged, sample_people(averaged, people, each, self.runtime)[0])
        return averaged

    def save(self) -> bytes:
        return tensor_file.dump("training state", self._state(), step=self.step)

    def restore(self, data: bytes) -> None:
        tensors, description = tensor_file.parse("training state", data)
        self._load(tensors)
        self.step = description["step"]

    def _stretches(self) -> Iterator[range]:
        """The steps to come, in stretches over which the people stay the same."""
        if self.step == 0:
            embedder, people = self.model.embedder, self.task.new_people + self.task.remembered_people
            each = self.task.recipe.train.images_per_classifier_row
            pooled, labels = sample_people(embedder, people, each, self.runtime)
            if self.previous is None:
                set_neck(embedder, pooled)
            set_rows(self.model, self.regularisers.centres, pooled, labels)
        yield range(self.step, self.steps)

    def _state(self) -> tensor_file.Tensors:
        tensors = self.model.state_dict(prefix="model.") | self.regularisers.state_dict(
            prefix="regularisers."
        )
        for name, parameter in self.model.named_parameters():
            state = self.optimizer.state.get(parameter, {})
            tensors |= {f"optimizer.{name}:{slot}": value for slot, value in state.items()}
        return tensors

    def _load(self, tensors: tensor_file.Tensors) -> None:
        for prefix, module in (("model.", self.model), ("regularisers.", self.regularisers)):
            tensor_file.load_strictly(module, tensor_file.section(tensors, prefix), "the training state")
        for name, parameter in self.model.named_parameters():
            for slot, value in tensor_file.section(tensors, f"optimizer.{name}:").items():
                # Fused optimisers need their state in the parameter's own memory layout.
                restored = torch.empty_like(parameter).copy_(value) if value.dim() else value
                self.optimizer.state[parameter][slot] = restored.to(self.runtime.device)
