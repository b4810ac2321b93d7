import unittest

import prices


class Prices(unittest.TestCase):
    def test_a_discount_is_taken_off(self):
        self.assertEqual(prices.discounted(2000, 10), 1800)
