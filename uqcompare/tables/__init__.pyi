from .columns import Table as Table
from .columns import read_table as read_table
from .reader import Format as Format
from .roles import Dataset as Dataset
from .roles import understand as understand
