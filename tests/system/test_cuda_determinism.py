"""--deterministic on a GPU. PyTorch's host code warns whenever it takes a nondeterministic kernel."""

import pytest

from harness import PRELUDE

ATTENTION = """
    from torch.nn.attention import SDPBackend, sdpa_kernel

    torch.set_warn_always(True)
    nn.Identity()(torch.ones(1))
    if "warn" in sys.argv:
        torch.use_deterministic_algorithms(True, warn_only=True)


    def gradients(backend):
        torch.manual_seed(0)
        q, k, v = (torch.randn(1, 2, 2048, 64).half().cuda().requires_grad_() for _ in range(3))
        with sdpa_kernel(backend):
            out = nn.functional.scaled_dot_product_attention(q, k, v)
        return torch.autograd.grad(out, (q, k, v), torch.randn(out.shape).half().cuda())


    BACKENDS = SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION
"""


def test_attentions_backward_takes_the_deterministic_algorithm_and_nothing_raises(cuda):
    rest = """
        for backend in BACKENDS:
            gradients(backend)
        torch.ones(4).put_(torch.tensor([0, 0]), torch.ones(2))
        print(torch.backends.cuda.cudnn_sdp_enabled())
    """
    cuda.write(PRELUDE, ATTENTION, rest)
    # With arithmetic, the simulator would itself switch cuDNN's attention off.
    env = {"TCGD_SIM_ARITHMETIC": 0}
    assert cuda.python("warn", env=env).stderr.count("defaults to a non-deterministic algorithm") == 2
    result = cuda.run(options=["--deterministic"], env=env).expect("clean")
    assert "non-deterministic algorithm" not in result.stderr and result.stdout == "False\n"
    assert "put_ does not have a deterministic implementation" in result.stderr


@pytest.mark.hardware
def test_attentions_gradients_are_the_same_in_every_bit(cuda):
    rest = """
        for backend in BACKENDS:
            first = gradients(backend)
            assert all(all(map(torch.equal, first, gradients(backend))) for _ in range(10))
    """
    cuda.write(PRELUDE, ATTENTION, rest)
    cuda.run(options=["--deterministic"]).expect("clean")


@pytest.mark.parametrize("options", [[], ["--deterministic"]], ids=["off", "on"])
def test_a_stop_advises_the_flag_only_if_it_is_off(work, options):
    work.write(PRELUDE, "nn.Tanh()(torch.tensor([float(sys.argv[1])]))")
    work.run("record good.tcgd", args=[1], options=options).expect("clean")
    result = work.run("reference good.tcgd", args=[2], options=options).expect("stopped")
    assert "`reference --noise`" in result.stderr
    assert ("--deterministic" in result.stderr) == (not options)
