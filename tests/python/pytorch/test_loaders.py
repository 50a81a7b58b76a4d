"""The package in PyTorch's worker processes, and on its threads."""


def test_a_data_loader_worker_may_import_and_call_it(run_python):
    script = """
import torch
class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 2
    def __getitem__(self, i):
        import anydim
        x = torch.randn(1, 8, 256, 64, generator=torch.Generator().manual_seed(i))
        return anydim.torch.scaled_dot_product_attention(x, x, x), anydim.attention(*[x.numpy()] * 3)
def load(workers):
    return list(torch.utils.data.DataLoader(Data(), num_workers=workers, timeout=300 * workers))
torch.ones(2**20).exp()  # The parent's threads have started.
before, want, after = load(1), load(0), load(1)
torch.testing.assert_close([before, after], [want, want], atol=0, rtol=0)
print(len(want))
"""
    assert run_python(script, OMP_NUM_THREADS="2") == "2\n"


def test_tensors_run_on_the_threads_of_pytorch(run_python):
    script = """
import os, torch, anydim
torch.set_num_threads(3)
x = torch.ones(1, 16, 256, 64).exp()
before = set(os.listdir("/proc/self/task"))
anydim.attention(x, x, x).exp()
print(set(os.listdir("/proc/self/task")) == before)
"""
    assert run_python(script, OMP_NUM_THREADS="5") == "True\n"
