# ruff: noqa: PT009, PT027
import unittest

import bill


class BillTest(unittest.TestCase):
    def test_tip_is_rounded_up(self) -> None:
        self.assertEqual(bill.with_tip(1001, 10), 1102)

    def test_even_split(self) -> None:
        self.assertEqual(bill.split(900, 3), [300, 300, 300])

    def test_split_loses_no_cent(self) -> None:
        self.assertEqual(sum(bill.split(1000, 3)), 1000)

    def test_somebody_has_to_pay(self) -> None:
        self.assertRaises(ValueError, bill.split, 1000, 0)

    def test_dollars_have_two_decimals(self) -> None:
        self.assertEqual(bill.in_dollars(1205), "$12.05")

    def test_dish_joins_the_order(self) -> None:
        self.assertEqual(bill.add_dish(450, [1200]), [1200, 450])
