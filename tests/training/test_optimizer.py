import torch

from training.optimizer import AdamW, Group


def test_steps_equal_those_of_pytorchs_class():
    ours, theirs = ([torch.arange(3.0).requires_grad_() for _ in range(3)] for _ in range(2))
    own = AdamW(Group(ours[:2], 0.1, 0.5), Group(ours[2:], 0.01, 0), Group([], 1, 0))
    reference = torch.optim.AdamW(
        [{"params": theirs[:2], "lr": 0.1, "weight_decay": 0.5}, {"params": theirs[2:], "lr": 0.01}],
        weight_decay=0,
    )
    for _ in range(4):
        own.step({one: one.detach().cos() for one in ours})
        sum(one.sin().sum() for one in theirs).backward()
        reference.step()
        reference.zero_grad()
    torch.testing.assert_close(ours, theirs)
