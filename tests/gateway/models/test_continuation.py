import pytest

from gateway.models.continuation import Splice


@pytest.mark.parametrize("size", [1, 4, 1000])
@pytest.mark.parametrize(
    ("shown", "new", "whole"),
    [
        ("Your order has shi", "pped today.", "Your order has shipped today."),
        ("Your order has shi", "Your order has shipped.", "Your order has shipped."),
        ("Your order has shi", "\nhas shipped.", "Your order has shipped."),
        ("Your order has ", "order has shipped.", "Your order has shipped."),
        ("Your order has", " shipped.", "Your order has shipped."),
        ("Your order has shipped.", "Your order has shipped.", "Your order has shipped."),
        ("Your order has shipped. It", "Your order has shipped.", "Your order has shipped. It"),
        ("The total is 10", "0 dollars.", "The total is 100 dollars."),
        ("The total is 10", "is 100 dollars.", "The total is 100 dollars."),
        ("The total is 10", "The total is 125.", "The total is 10\n125."),
        ("Go on a", "nd on", "Go on and on"),
        ("您的订单已经", "订单已经发货。", "您的订单已经发货。"),
        ("您的订单已经", "发货。", "您的订单已经发货。"),
        ("谢", "谢您", "谢您"),
        ("好的，谢", "谢您", "好的，谢谢您"),
        ("您的退款金额是10", "您的退款金额是125元", "您的退款金额是10\n125元"),
    ],
)
def test_the_two_parts_read_as_one(shown, new, whole, size):
    splice = Splice(shown)
    parts = [splice.feed(new[at : at + size]) for at in range(0, len(new), size)]
    assert shown + "".join(parts) + splice.flush() == whole
