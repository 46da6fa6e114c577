from qakit.cli import main

raise SystemExit(main())
