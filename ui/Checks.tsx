import * as React from 'react';

import { Loading } from './details/Loading';
import { problemOf } from './failure';
import { LinkButton } from './parts';
import type { Loaded } from './polling';
import type { Finding } from './wire';

const ORDER = { error: 0, warning: 1, ok: 2 };

/** The findings of `raylab doctor`, the worst first. */
export function Checks({ examine }: { examine: () => Promise<Finding[]> }): React.JSX.Element {
  const [loaded, setLoaded] = React.useState<Loaded<Finding[]>>({});
  const run = React.useCallback(() => {
    examine().then(
      value => setLoaded({ value }),
      error => setLoaded({ problem: problemOf(error) })
    );
  }, [examine]);
  React.useEffect(run, [run]);
  return (
    <>
      <Loading of={loaded}>
        {findings => (
          <ul>
            {[...findings]
              .sort((a, b) => ORDER[a.status] - ORDER[b.status])
              .map(({ check, status, message, fix }, index) => (
                <li key={index} className="raylab-Entry">
                  <p className="raylab-Row">
                    <strong className="raylab-Clipped">{check}</strong>
                    <span className={`raylab-Verdict raylab-mod-${status}`}>{status}</span>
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
