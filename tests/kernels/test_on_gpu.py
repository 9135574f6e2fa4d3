"""What only a GPU can show: streams, devices, graphs, and that nothing waits for the host."""

import pytest
import torch

from catfast.nn import PoolNormReLU
from catfast.nn.functional import binary_cross_entropy_with_logits as bce
from catfast.nn.functional import linear_bce
from catfast.optim import AdamW

pytestmark = pytest.mark.cuda


class Trainer:
    """A step through every operator."""

    def __init__(self, device="cuda", bits=32):
        torch.manual_seed(0)
        self.images = torch.randn(16, 8, 6, 6).to(device, memory_format=torch.channels_last)
        self.target = (torch.rand(16) < 0.5).to(device)
        self.norm, self.head = PoolNormReLU(8).to(device), torch.nn.Linear(72, 1).to(device)
        self.params = [*self.norm.parameters(), *self.head.parameters()]
        self.lr = torch.tensor(0.01, device=device)
        self.optimizer = AdamW(self.params, self.lr, max_grad_norm=0.1, fused=True, state_bits=bits)

    def step(self):
        self.optimizer.zero_grad()
        features = self.norm(self.images).flatten(1)
        loss = linear_bce(features, self.head.weight, self.head.bias, self.target)
        (loss + 2 * bce(features[:, 0], self.target, pos_weight=2.0)).backward()
        self.optimizer.step()
        return [param.detach() for param in self.params]


@pytest.mark.parametrize("bits", [8, 32])
def test_a_step_never_waits_for_the_gpu(bits):
    trainer, scaler = Trainer(bits=bits), torch.amp.GradScaler()
    trainer.step()
    scaler.scale(trainer.lr)
    before = trainer.head.weight.detach().clone()
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.step()
        scaler.step(trainer.optimizer)
        scaler.update()
        assert trainer.optimizer.grad_norm.is_cuda
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not torch.equal(trainer.head.weight, before)


@pytest.mark.parametrize("bits", [8, 32])
@pytest.mark.parametrize("limit", [0.1, None])
def test_graph_replays_follow_a_changing_learning_rate(bits, limit):
    eager, captured = Trainer(bits=bits), Trainer(bits=bits)
    for trainer in (eager, captured):
        trainer.optimizer.param_groups[0]["max_grad_norm"] = limit
    eager.step()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        captured.step()  # creates the optimizer's state, which a capture would reset in each replay
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        params = captured.step()
    for lr in (0.01, 0.1, 0.003):
        eager.lr.fill_(lr)
        captured.lr.fill_(lr)
        graph.replay()
        torch.testing.assert_close(params, eager.step(), rtol=0, atol=0)
        assert captured.optimizer.grad_norm == eager.optimizer.grad_norm


def test_kernels_run_on_the_current_stream():
    wanted, trainer = Trainer().step(), Trainer()
    images = trainer.images.clone()
    trainer.images.fill_(torch.nan)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # a kernel on another stream would now read the NaNs
        trainer.images.copy_(images)
        found = trainer.step()
    torch.cuda.synchronize()
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


def test_kernels_run_on_the_tensors_device():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    torch.testing.assert_close(
        Trainer("cuda:1").step(), Trainer("cuda:0").step(), check_device=False
    )
    assert torch.cuda.current_device() == 0


def test_one_optimizer_over_the_cpu_and_a_gpu():
    params = [torch.zeros(1), torch.zeros(1, device="cuda")]
    for param, grad in zip(params, (3.0, 4.0), strict=True):
        param.grad = torch.full_like(param, grad)
    optimizer = AdamW(params, max_grad_norm=1.0)
    optimizer.step()
    assert [optimizer.state[p]["exp_avg"].item() for p in params] == pytest.approx([0.06, 0.08])


def test_a_model_moved_to_the_gpu_between_steps():
    def run(device):
        torch.manual_seed(0)
        model = torch.nn.Linear(3, 1)
        optimizer = AdamW(model.parameters(), lr=0.1)
        for place in ("cpu", device):
            optimizer.zero_grad()
            model.to(place)(torch.ones(3, device=place)).square().sum().backward()
            optimizer.step()
        return model.weight.cpu()

    torch.testing.assert_close(run("cuda"), run("cpu"))
