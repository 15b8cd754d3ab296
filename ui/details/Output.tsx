import * as React from 'react';

import { useLoad } from '../common/hooks';
import { Loading } from '../common/Loading';
import { LinkButton } from '../common/parts';
import type { Run } from '../common/run';
import { Terminal } from './Terminal';

/** Says that the notebook lacks some of what its cell printed. */
export function MissedOutput({ run }: { run: Run }): React.ReactNode {
  return (
    run.lacksOutput && (
      <p className="raylab-Reason raylab-Quiet" role="status">
        <span>This cell&apos;s output is incomplete, since its page was closed while it ran.</span>
        {run.isReachable && (
          <LinkButton onClick={() => run.showTab('Output')}>Show what it printed</LinkButton>
        )}
      </p>
    )
  );
}

export function Output({ run }: { run: Run }): React.JSX.Element {
  const { source, cell } = run;
  // The cell may go on printing after its tasks have ended.
  const load = React.useCallback(
    async () => ({ ...(await source.output()), lines: cell.printed_lines }),
    [source, cell.printed_lines]
  );
  return (
    <Loading of={useLoad(load, false)}>
      {({ out, truncated }) =>
        out ? (
          <>
            {truncated && <p className="raylab-Quiet">This is the end of it.</p>}
            <Terminal text={out} label="What the cell printed" />
          </>
        ) : (
          <p className="raylab-Quiet">It was not kept.</p>
        )
      }
    </Loading>
  );
}
