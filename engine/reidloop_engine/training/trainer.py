"""The training loop, which can stop after any step and go on in another process."""

import copy
from collections.abc import Iterator

import torch
from torch.nn import functional

from reidloop_engine.data.images import decode
from reidloop_engine.networks import inference, tensor_file
from reidloop_engine.networks.classifier import Identifier
from reidloop_engine.networks.dinov2 import use_plain_attention
from reidloop_engine.networks.embedder import Embedder
from reidloop_engine.recipes.schema import TrainRecipe
from reidloop_engine.runtime import Runtime
from reidloop_engine.training.batches import draw_batches
from reidloop_engine.training.objective import pass_loss
from reidloop_engine.training.schedule import checkpoint_steps, learning_rate_factor
from reidloop_engine.training.task import Task

IMAGES_PER_CLASSIFIER_ROW = 4


def average_weights(embedder: Embedder, previous: Embedder, share: float) -> Embedder:
    """Move the trained weights `share` of the way back to the previous ones (DASK)."""
    averaged = copy.deepcopy(embedder)
    for ours, theirs in zip(averaged.state_dict().values(), previous.state_dict().values(), strict=True):
        if ours.is_floating_point():
            ours.lerp_(theirs, share)
    return averaged


class Trainer:
    def __init__(self, task: Task, start: Embedder, steps: int, runtime: Runtime, *, first: bool) -> None:
        """`start` is the pretrained backbone for the `first` update of a lineage, and the parent after."""
        self.task, self.steps, self.runtime = task, steps, runtime
        self.previous = None if first else runtime.place(start).eval()
        self.model = runtime.place(Identifier(copy.deepcopy(start), task.classes))
        if runtime.device.type == "cpu":
            use_plain_attention(self.model)
        for style in filter(None, (task.style, task.previous_style)):
            runtime.place(style).eval()
        self.optimizer = _optimizer(self.model, task.recipe.train)
        self.step = 0

    def run(self) -> Iterator[float]:
        """Train to the last step, giving each step's loss."""
        if self.step == 0:
            self._start_classifier()
        recipe = self.task.recipe
        while self.step < self.steps:
            factor = learning_rate_factor(recipe.train, self.step, self.steps, len(self.task.images))
            rates = (recipe.train.learning_rate, recipe.train.head_learning_rate)
            for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * factor
            self.model.train()
            batches = draw_batches(self.task, self.step, self.runtime)
            total = torch.zeros((), device=self.runtime.device)
            for together in [batches] if recipe.replay.one_pass else [[batch] for batch in batches]:
                loss = pass_loss(self.model, self.previous, together, recipe, self.runtime)
                loss.backward()
                total += loss.detach()
            tensor_file.require_finite(total)
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.step += 1
            yield total.item()

    @property
    def at_checkpoint(self) -> bool:
        """Whether condensation wants `model` as it is now."""
        return self.step in checkpoint_steps(self.steps, self.task.recipe.memory.checkpoints)

    def result(self) -> Embedder:
        previous = self.model.embedder if self.previous is None else self.previous
        share = self.task.recipe.replay.previous_weights_share
        return average_weights(self.model.embedder, previous, share).eval()

    def save(self) -> bytes:
        tensors = {f"model.{name}": tensor for name, tensor in self.model.state_dict().items()}
        for name, parameter in self.model.named_parameters():
            state = self.optimizer.state.get(parameter, {})
            tensors |= {f"optimizer.{name}:{slot}": value for slot, value in state.items()}
        return tensor_file.dump("training state", tensors, step=self.step)

    def restore(self, data: bytes) -> None:
        tensors, description = tensor_file.parse("training state", data)
        tensor_file.load_strictly(self.model, tensor_file.section(tensors, "model."), "the training state")
        for name, parameter in self.model.named_parameters():
            for slot, value in tensor_file.section(tensors, f"optimizer.{name}:").items():
                # Fused optimisers need their state in the parameter's own memory layout.
                restored = torch.empty_like(parameter).copy_(value) if value.dim() else value
                self.optimizer.state[parameter][slot] = restored.to(self.runtime.device)
        self.step = description["step"]

    @torch.no_grad()
    def _start_classifier(self) -> None:
        """Each row starts as its person's normalised mean embedding (DASK)."""
        embedder = self.model.eval().embedder
        samples = [
            (person, index)
            for person in self.task.new_people + self.task.remembered_people
            for index in person.indices[:: -(-len(person.indices) // IMAGES_PER_CLASSIFIER_ROW)]
        ]
        images = (decode(person.images.read(index)) for person, index in samples)
        pooled = torch.cat([batch.pooled for batch in inference.features(embedder, images, self.runtime)])
        if self.previous is None:  # an unset neck would leave in what all people share
            embedder.neck.running_var, embedder.neck.running_mean = torch.var_mean(pooled, dim=0)
        labels = torch.tensor([person.label for person, _ in samples], device=self.runtime.device)
        sums = torch.zeros_like(self.model.classifier.weight).index_add_(0, labels, embedder.neck(pooled))
        self.model.classifier.weight.copy_(functional.normalize(sums))


def _optimizer(model: Identifier, train: TrainRecipe) -> torch.optim.Optimizer:
    groups: list[dict[str, list[torch.Tensor]]] = [
        {"params": list(model.embedder.backbone.parameters())},
        {"params": [model.embedder.neck.weight, model.classifier.weight]},
    ]
    if train.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, weight_decay=train.weight_decay)
    return torch.optim.AdamW(groups, weight_decay=train.weight_decay, fused=True)
