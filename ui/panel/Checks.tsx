import * as React from 'react';

import { toProblem } from '../common/errors';
import { Loading } from '../common/Loading';
import { LinkButton } from '../common/parts';
import type { Loaded } from '../common/polling';
import type { Finding } from '../records/wire';

const STATUS_ORDER = { error: 0, warning: 1, ok: 2 };

/** The findings of `raylab doctor`, with errors first. */
export function Checks({ runChecks }: { runChecks: () => Promise<Finding[]> }): React.JSX.Element {
  const [loaded, setLoaded] = React.useState<Loaded<Finding[]>>({});
  const run = React.useCallback(() => {
    runChecks().then(
      value => setLoaded({ value }),
      error => setLoaded({ problem: toProblem(error) })
    );
  }, [runChecks]);
  React.useEffect(run, [run]);
  return (
    <>
      <Loading of={loaded}>
        {findings => (
          <ul aria-label="Findings">
            {[...findings]
              .sort((a, b) => STATUS_ORDER[a.status] - STATUS_ORDER[b.status])
              .map(({ check, status, message, fix }, index) => (
                <li key={index} className="raylab-Entry">
                  <p className="raylab-Row">
                    <strong className="raylab-Clipped">{check}</strong>
                    <span className={`raylab-CheckStatus raylab-mod-${status}`}>{status}</span>
                  </p>
                  <p className={fix ? undefined : 'raylab-Quiet'}>{message}</p>
                  {fix && <p className="raylab-Quiet">{fix}</p>}
                </li>
              ))}
          </ul>
        )}
      </Loading>
      <LinkButton
        onClick={() => {
          setLoaded({});
          run();
        }}
      >
        Check again
      </LinkButton>
    </>
  );
}
