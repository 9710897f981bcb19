"""Code that insists on CUDA. Each case runs in a process of its own, so each is the first to ask for it."""

import io
import os
import pickle
import sys
import threading
import traceback

import torch
from torch import nn

RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))
STAND_IN = sys._envforge_stand_in


def trains(model, batch):
    model(batch).float().pow(2).mean().backward()
    assert all(weight.grad.abs().sum() > 0 for weight in list(model.parameters())[:1])


def moves():
    ones = torch.ones(2)
    for device in ("cuda", "cuda:1", 0, torch.device("cuda"), torch.device("cuda", 0)):
        made = [ones.to(device), ones.to(device=device), ones.cuda(device), torch.ones(2, device=device)]
        made += [ones.new_ones(2, device=device), torch.ones_like(ones, device=device)]
        assert [tensor.tolist() for tensor in made] == [[1, 1]] * 6
        trains(nn.Linear(2, 1).to(device), ones.to(device, torch.float32, non_blocking=True))
    assert ones.cuda().is_cuda
    trains(nn.Linear(2, 1).to(torch.device(0)), ones)
    assert ones.to(ones.get_device()).sum() == 2


def in_a_thread():
    made = []
    thread = threading.Thread(target=lambda: made.append(torch.ones(1, device="cuda")))
    thread.start()
    thread.join()
    assert made


def typed_tensors():
    assert torch.cuda.LongTensor([1, 2]).dtype == torch.ones(1).type(torch.cuda.LongTensor).dtype == torch.int64
    assert torch.ones(1).type("torch.cuda.DoubleTensor").dtype == torch.float64
    assert isinstance(torch.cuda.FloatTensor(2, 3), torch.cuda.FloatTensor)
    assert not isinstance(torch.cuda.FloatTensor(2, 3), torch.cuda.LongTensor)
    assert torch.ones(1).type() == "torch.FloatTensor"


def defaults():
    torch.set_default_tensor_type("torch.cuda.DoubleTensor")
    assert torch.ones(1).dtype == torch.float64
    if RELEASE >= (2, 0):
        torch.set_default_device("cuda")
        with torch.device("cuda"):
            trains(nn.Linear(2, 1), torch.ones(2))


def checkpoints():
    torch.serialization.register_package(0, lambda storage: "cuda:3", lambda storage, location: None)
    saved = io.BytesIO()
    torch.save(torch.ones(2), saved)
    assert b"cuda:3" in saved.getvalue()
    for location in (None, "cuda", torch.device("cuda"), {"cuda:3": "cuda:0"}, lambda storage, _: storage.cuda(0)):
        assert torch.load(io.BytesIO(saved.getvalue()), map_location=location).tolist() == [1, 1]


def randomness():
    generator = torch.Generator(device="cuda").manual_seed(1)
    assert isinstance(generator, torch.Generator)
    assert torch.rand(1, generator=generator) == torch.rand(1, generator=torch.Generator().manual_seed(1))
    torch.cuda.manual_seed_all(1)
    torch.cuda.set_rng_state(torch.cuda.get_rng_state())
    torch.cuda.set_rng_state_all(torch.cuda.get_rng_state_all())


def devices():
    assert torch.cuda.get_device_properties(0).total_memory > 0
    torch.cuda.set_device(0)
    with torch.cuda.device(0):
        assert (torch.cuda.current_device(), torch.cuda.device_count()) == (0, 1)
    torch.cuda.empty_cache()
    torch.cuda.reset_max_memory_allocated()
    assert torch.cuda.max_memory_allocated() == torch.cuda.memory_stats()["active_bytes.all.peak"] == 0


def prefetcher():
    stream, start, end = torch.cuda.Stream(), torch.cuda.Event(enable_timing=True), torch.cuda.Event()
    start.record()
    with torch.cuda.stream(stream):
        batch = torch.ones(2).pin_memory().cuda(non_blocking=True)
    torch.cuda.current_stream().wait_stream(stream)
    batch.record_stream(torch.cuda.current_stream())
    end.record()
    torch.cuda.synchronize()
    assert start.elapsed_time(end) > 0


def workers():
    rows = torch.utils.data.DataLoader([1.0, 2.0], num_workers=1, pin_memory=True)
    assert [row.cuda().item() for row in rows] == [1, 2]


def low_precision():
    model = nn.Sequential(nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2), nn.Softmax(1))
    trains(model.half().cuda(), torch.rand(2, 1, 3, 3).cuda().half())
    if RELEASE >= (1, 6):
        model, scaler = nn.Linear(2, 1).cuda(), torch.cuda.amp.GradScaler()
        before = model.bias.item()
        with torch.cuda.amp.autocast():
            scaler.scale(model(torch.ones(2)).sum()).backward()
        scaler.step(torch.optim.SGD(model.parameters(), lr=1))
        scaler.update()
        assert abs(before - model.bias.item() - 1) < 1e-5
    if RELEASE >= (2, 0):
        model = nn.Linear(2, 1).cuda().bfloat16()
        with torch.autocast("cuda", dtype=torch.bfloat16):
            trains(model, torch.ones(2, device="cuda"))


def data_parallel():
    trains(nn.DataParallel(nn.Linear(2, 1), device_ids=[0, 1]).cuda(), torch.ones(2, 2))
    assert nn.parallel.data_parallel(nn.Linear(2, 1), torch.ones(3, 2), [0]).shape == (3, 1)


def distributed():
    torch.distributed.init_process_group("nccl", f"file://{os.path.abspath('store')}", rank=0, world_size=1)
    model = nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), nn.ReLU()))
    trains(nn.parallel.DistributedDataParallel(model.cuda(), [0], output_device=0), torch.rand(4, 2, 3))


def scripted():
    @torch.jit.script
    def shifted(x):
        return x + torch.ones(2, device=torch.device("cuda")).cuda()

    assert shifted(torch.ones(2)).tolist() == [2, 2]


def asserts():
    has_gpu = torch.cuda.is_available()
    assert has_gpu
    assert ("cuda" if torch.cuda.is_available() else "cpu") == "cuda"


def exits():
    if not torch.cuda.is_available():
        sys.exit("no GPU")


def has_no_other_way():
    if torch.cuda.is_available():
        only_here = "cuda"
    torch.ones(1).to(only_here)


def asks_through_a_function():
    def has_gpu():
        return torch.cuda.device_count() > 0

    assert has_gpu()


def keeps_its_first_answer():
    before = torch.cuda.is_available()
    torch.ones(1).cuda()
    after = torch.cuda.is_available()
    assert not before
    assert not after


def portable_choices():
    use_cuda = torch.cuda.is_available()
    assert ("cuda" if use_cuda else "cpu") == "cpu"
    assert (torch.float16 if torch.cuda.is_available() else torch.float32) == torch.float32
    if torch.cuda.is_available():
        import flash_attn  # noqa: F401
    torch.cuda.manual_seed_all(0)
    torch.cuda.empty_cache()
    trains(nn.DataParallel(nn.Linear(2, 1)).to("cpu"), torch.ones(2))


def portable_torch():
    @torch.jit.script
    def shifted(x):
        return x.to(torch.float64) + torch.zeros(2, device=x.device)

    assert "aten::zeros" in str(shifted.graph)
    assert pickle.loads(pickle.dumps(torch.zeros)) is torch.zeros
    assert isinstance(torch.default_generator, torch.Generator)
    assert torch.ones(1).half().dtype == torch.float16
    if RELEASE >= (2, 0):
        with torch.device("meta"):
            assert nn.Linear(2, 1).weight.is_meta


def portable_compile():
    if RELEASE >= (2, 4):
        compiled = torch.compile(
            lambda x: x.to("cpu") + torch.ones(2, device=x.device), backend="eager", fullgraph=True
        )
        assert compiled(torch.ones(2)).tolist() == [2, 2]


def run(case):
    try:
        case()
        assert STAND_IN.is_at_work != case.__name__.startswith("portable")
    except BaseException:
        traceback.print_exc()
        print("failed", case.__name__, flush=True)
    else:
        print("passed", case.__name__, flush=True)
    os._exit(0)


if RELEASE >= (2, 0):
    import torch._dynamo  # once, and not in each case that needs it

CASES = [case for case in list(globals().values()) if getattr(case, "__module__", "") == __name__]
for case in CASES:
    if case not in (trains, run):
        os.wait() if os.fork() else run(case)
