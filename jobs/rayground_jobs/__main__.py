import sys

from rayground_jobs.cli import main

sys.exit(main())
