"""Which pages are free."""


class PoolFullError(RuntimeError):
    """More pages were asked for than are free. Nothing was changed."""


class PageAllocator:
    """Hand out the pages 0 to num_pages - 1, in any order, and take them back.

    With 4 pages: allocate(3) may give [0, 1, 2]; after release([1]), free_pages() is [1, 3].
    """

    def __init__(self, num_pages: int) -> None:
        """Start with every page free."""
        self.num_pages = num_pages
        # A dict remembers order like a stack and finds a page like a set.
        self.free = dict.fromkeys(reversed(range(num_pages)))

    def free_pages(self) -> list[int]:
        """Return a list of the free pages, in any order."""
        return list(self.free)

    def allocate(self, count: int) -> list[int]:
        """Return a list of `count` pages. With too few free, raise PoolFullError and take none."""
        if count > len(self.free):
            raise PoolFullError(
                f"The pool has {len(self.free)} free pages, not the {count} needed."
            )
        return [self.free.popitem()[0] for _ in range(count)]

    def release(self, pages: list[int]) -> None:
        """Free pages. If one is not in use or is listed twice, raise ValueError and free none."""
        in_use = {page for page in pages if 0 <= page < self.num_pages and page not in self.free}
        if len(in_use) != len(pages):
            raise ValueError(f"Pages {pages} cannot be released: not all are distinct and in use.")
        self.free.update(dict.fromkeys(pages))
