import * as React from 'react';

import { useLoadOnce } from '../common/hooks';
import { Loading } from '../common/Loading';
import { SmallButton } from '../common/parts';
import { size } from '../records/format';
import type { ObjectStore } from '../records/wire';
import { fileName } from '../records/wording';

/** The object store, by the variables that hold it. */
export function Objects(props: { load: () => Promise<ObjectStore> }): React.JSX.Element {
  const [load, setLoad] = React.useState(() => props.load);
  return (
    <>
      <div className="raylab-Tools">
        <SmallButton onClick={() => setLoad(() => () => props.load())}>Refresh</SmallButton>
      </div>
      <Loading of={useLoadOnce(load)} text="Searching the notebooks' variables…">
        {({ used, total, spilled, holders, notes }) => (
          <>
            <h4>
              Object store: {size(used)} of {size(total)}
              {spilled > 0 && `, and ${size(spilled)} spilled to disk`}
            </h4>
            {holders.length ? (
              <table className="raylab-Table raylab-Objects" aria-label="Holders of objects">
                <thead>
                  <tr>
                    {['Notebook', 'Held by', 'Size', 'Content', 'To free it'].map(heading => (
                      <th key={heading} scope="col">
                        {heading}
                      </th>
                    ))}
                  </tr>
                </thead>
                <tbody>
                  {holders.map((holder, index) => (
                    <tr key={index}>
                      <td title={holder.path}>{fileName(holder.path)}</td>
                      <td>{holder.name}</td>
                      <td>{size(holder.size)}</td>
                      <td>{holder.content}</td>
                      <td>
                        <code>{holder.release}</code>
                      </td>
                    </tr>
                  ))}
                </tbody>
              </table>
            ) : (
              <p className="raylab-Quiet">No variable of a notebook holds anything there.</p>
            )}
            {notes.map(note => (
              <p key={note} className="raylab-Quiet">
                {note}
              </p>
            ))}
          </>
        )}
      </Loading>
    </>
  );
}
